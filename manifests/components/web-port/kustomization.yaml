# Opens the web port, which takes SSH inside a WebSocket: see docs/websocket.md. The components ingress and http-route include it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - service.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: postern
      spec:
        template:
          spec:
            containers:
              - name: postern
                env:
                  - name: POSTERN_WEB_LISTEN
                    value: ":8022"
                ports:
                  - name: web
                    containerPort: 8022
