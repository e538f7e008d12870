apiVersion: v1
kind: ConfigMap
metadata:
  name: west-keys
  labels: {postern.dev/config: authorized}
data:
  user: west
  authorized_keys: FILL-IN-WEST-PUBLIC-KEY
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: west
  labels: {postern.dev/config: allows}
data:
  allows: |
    west:
      dial: [postgres.db.svc:5432]
      listen: [":10002"]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: import-api
  labels: {postern.dev/config: service}
data:
  import_service_name: api
  ports: '[{"name": "http", "port": 80, "targetPort": 10002}]'
