apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: postern-services
  labels:
    app.kubernetes.io/name: postern
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: postern-services
  labels:
    app.kubernetes.io/name: postern
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: postern-services
subjects:
  - kind: ServiceAccount
    name: postern
