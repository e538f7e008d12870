apiVersion: v1
kind: ServiceAccount
metadata:
  name: postern-gateway-api
  labels:
    app.kubernetes.io/name: postern-gateway-api
---
# Routes and their backends may be in any namespace. Outside its own, it writes only statuses.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: postern-gateway-api
  labels:
    app.kubernetes.io/name: postern-gateway-api
rules:
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, httproutes, tcproutes, referencegrants]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses/status, httproutes/status, tcproutes/status]
    verbs: [update]
  # Listeners admit routes by the labels of their namespaces.
  - apiGroups: [""]
    resources: [namespaces, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: postern-gateway-api
  labels:
    app.kubernetes.io/name: postern-gateway-api
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: postern-gateway-api
subjects:
  - kind: ServiceAccount
    name: postern-gateway-api
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: postern-gateway-api
  labels:
    app.kubernetes.io/name: postern-gateway-api
rules:
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways/status]
    verbs: [update]
  # The parameters of a class.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  # A Service for each Gateway.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, create, update, delete]
  # Leader election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: postern-gateway-api
  labels:
    app.kubernetes.io/name: postern-gateway-api
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: postern-gateway-api
subjects:
  - kind: ServiceAccount
    name: postern-gateway-api
