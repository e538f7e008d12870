apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: postern-imports
  labels:
    app.kubernetes.io/name: postern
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
kind: ClusterRoleBinding
metadata:
  name: postern-imports
  labels:
    app.kubernetes.io/name: postern
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: postern-imports
subjects:
  - kind: ServiceAccount
    name: postern
