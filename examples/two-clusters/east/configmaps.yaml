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
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: import-api
  labels: {postern.dev/config: service}
data:
  peer: west
  peer_service: api.shop
  ports: '[{"name": "http", "port": 80}]'
