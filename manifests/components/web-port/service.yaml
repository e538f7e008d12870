# A Service of its own, so that exposing the SSH port does not expose this one past the ingress.
# It is headless, because a ClusterIP would be an address of the gateway that wildcard grants reach.
apiVersion: v1
kind: Service
metadata:
  name: postern-web
  labels:
    app.kubernetes.io/name: postern
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: postern
  ipFamilyPolicy: PreferDualStack
  ports:
    - name: web
      port: 8022
      targetPort: web
