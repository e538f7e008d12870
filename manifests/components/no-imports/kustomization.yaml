# Removes the permissions that only imports need. The admin of a namespace may not write EndpointSlices, and so needs
# this component to install the gateway.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: Role
      name: postern
    patch: |
      - {op: test, path: /rules/4/resources, value: [endpointslices]}
      - {op: replace, path: /rules/4/verbs, value: [get, list, watch]}
      - {op: test, path: /rules/3/resources, value: [services]}
      - {op: replace, path: /rules/3/verbs, value: [get, list, watch]}
      - {op: test, path: /rules/5/resources, value: [endpointslices/restricted]}
      - {op: remove, path: /rules/5}
