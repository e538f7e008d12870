apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: postern-imports
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, update, delete]
  # OpenShift requires this before an EndpointSlice may contain a pod's address.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices/restricted]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: postern-imports
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: postern-imports
subjects:
  - kind: ServiceAccount
    name: postern
    namespace: postern # the gateway's
