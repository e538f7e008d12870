# HTTPS listeners need this Role, and nothing here binds it. postern asks only for Secrets of type
# kubernetes.io/tls, but RBAC knows no types: the Role opens every Secret of its namespace. So never
# bind it in a namespace that holds the SSH identity of postern run. In any other:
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
