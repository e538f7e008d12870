# The first replica fills this with the gateway's keys. Clients and peers pin them, so a GitOps sync must not prune
# or reset it. It has no data field, so that applying it again keeps the keys.
apiVersion: v1
kind: Secret
metadata:
  name: postern-identity
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    kustomize.toolkit.fluxcd.io/ssa: IfNotPresent
type: Opaque
