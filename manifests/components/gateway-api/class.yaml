apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: postern
  labels:
    app.kubernetes.io/name: postern-gateway-api
spec:
  controllerName: postern.dev/gateway
