apiVersion: v1
kind: ConfigMap
metadata:
  name: east
  labels: {postern.dev/config: peer}
data:
  user: east
  hops: |
    - ssh://west@FILL-IN-EAST-ADDRESS:2222?host_key=FILL-IN-EAST-FINGERPRINT
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: east-api
  labels: {postern.dev/config: allows}
data:
  allows: |
    east:
      dial: [api.shop.svc:80]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: import-postgres
  labels: {postern.dev/config: service}
data:
  peer: east
  peer_service: postgres.db
  ports: '[{"name": "pg", "port": 5432}]'
