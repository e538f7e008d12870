# One gateway, with rights in its own namespace only. It names no namespace, so it installs in any.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - identity.yaml
  - service.yaml
  - deployment.yaml
labels:
  - pairs:
      app.kubernetes.io/name: postern
