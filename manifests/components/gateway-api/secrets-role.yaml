# HTTPS listeners need this Role, and nothing here binds it. postern asks only for Secrets of type kubernetes.io/tls,
# but RBAC cannot filter by type, so the Role gives access to every Secret in its namespace. Never bind it in a
# namespace that holds the SSH identity of postern run. In any other namespace, run:
#
#   kubectl -n NAMESPACE create rolebinding postern-gateway-api-secrets \
#     --role postern-gateway-api-secrets --serviceaccount NAMESPACE:postern-gateway-api
#
# For certificates in another namespace, apply this file there and bind it there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: postern-gateway-api-secrets
  labels:
    app.kubernetes.io/name: postern-gateway-api
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
