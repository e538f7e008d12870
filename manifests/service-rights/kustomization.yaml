# Lets the gateway of namespace postern read the Services of the namespace that this is applied to.
# List that namespace in the gateway's POSTERN_SERVICE_NAMESPACES too.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
labels:
  - pairs:
      app.kubernetes.io/name: postern
