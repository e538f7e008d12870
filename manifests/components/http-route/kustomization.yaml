# Exposes the web port through an HTTPRoute. Patch in your Gateway and host name: see docs/websocket.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - ../web-port
resources:
  - route.yaml
