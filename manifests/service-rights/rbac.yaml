apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: postern-services
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: postern-services
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: postern-services
subjects:
  - kind: ServiceAccount
    name: postern
    namespace: postern # the gateway's
