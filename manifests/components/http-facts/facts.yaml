# The extension fills this, for the policy named oncall. It has no data field, so that applying it
# again leaves the facts alone, and the annotation keeps Flux from resetting it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: facts-oncall
  labels:
    postern.dev/config: facts
  annotations:
    kustomize.toolkit.fluxcd.io/ssa: IfNotPresent
