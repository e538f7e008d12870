# Runs the extension that polls an HTTP endpoint, with permission to write only facts-oncall.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - facts.yaml
  - deployment.yaml
