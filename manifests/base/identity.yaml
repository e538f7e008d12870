# The first replica fills this with the gateway's keys. Clients and peers pin them, so no sync may
# prune or reset it. It has no data field, so that applying it again leaves the keys alone.
apiVersion: v1
kind: Secret
metadata:
  name: postern-identity
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    kustomize.toolkit.fluxcd.io/ssa: IfNotPresent
type: Opaque
