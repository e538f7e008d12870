# Exposes the web port through an Ingress. Patch in your host name: see docs/websocket.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - ../web-port
resources:
  - ingress.yaml
