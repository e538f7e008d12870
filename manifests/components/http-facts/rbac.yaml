apiVersion: v1
kind: ServiceAccount
metadata:
  name: postern-http-facts
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: postern-http-facts
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  # The permission to create cannot be limited to a name, which is why the ConfigMap ships empty.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [facts-oncall]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: postern-http-facts
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: postern-http-facts
subjects:
  - kind: ServiceAccount
    name: postern-http-facts
