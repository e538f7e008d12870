apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: postern
  labels:
    app.kubernetes.io/name: postern
spec:
  tls:
    - hosts: [postern.example.com]
      secretName: postern-web-tls
  rules:
    - host: postern.example.com
      http:
        paths:
          - path: /ssh
            pathType: Exact
            backend:
              service:
                name: postern-web
                port:
                  name: web
