apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: postern
  labels:
    app.kubernetes.io/name: postern
spec:
  parentRefs:
    - name: main
  hostnames: [postern.example.com]
  rules:
    - matches:
        - path: {type: Exact, value: /ssh}
      backendRefs:
        - name: postern-web
          port: 8022
