apiVersion: v1
kind: ServiceAccount
metadata:
  name: postern
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: postern
rules:
  # Read-only, so that the gateway cannot grant access to anyone.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  # The permission to create cannot be limited to a name, which is why the Secret ships empty.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [postern-identity]
    verbs: [get, update]
  # Leader election, each replica's report, and the records of sign-ins and requests.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
  # Imports, and the gateway's own addresses. The component no-imports edits these rules by position.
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
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: postern
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: postern
subjects:
  - kind: ServiceAccount
    name: postern
