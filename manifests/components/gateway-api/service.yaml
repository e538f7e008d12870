# Each Gateway gets a Service of its own, with the selector of this one.
apiVersion: v1
kind: Service
metadata:
  name: postern-gateway-api
  labels:
    app.kubernetes.io/name: postern-gateway-api
spec:
  selector:
    app.kubernetes.io/name: postern-gateway-api
  ipFamilyPolicy: PreferDualStack
  ports:
    - name: admin
      port: 8080
      targetPort: admin
