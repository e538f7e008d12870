# The gateway also reads its replicas' addresses from this Service's EndpointSlices.
# The admin port is left out, so that exposing the Service exposes only SSH.
apiVersion: v1
kind: Service
metadata:
  name: postern
spec:
  selector:
    app.kubernetes.io/name: postern
  ipFamilyPolicy: PreferDualStack
  ports:
    - name: ssh
      port: 2222
      targetPort: ssh
