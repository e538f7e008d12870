apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: postern-network-policies
rules:
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: postern-network-policies
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: postern-network-policies
subjects:
  - kind: ServiceAccount
    name: postern
    namespace: postern # the gateway's
