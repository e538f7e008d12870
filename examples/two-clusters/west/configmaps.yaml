apiVersion: v1
kind: ConfigMap
metadata:
  name: east
  labels: {postern.dev/config: rules}
data:
  tunnel: |
    # Listen here, dial over there.
    - bind: [":10001"]
      proxy: ["postgres.db.svc:5432", "ssh://west@FILL-IN-EAST-ADDRESS:2222?host_key=FILL-IN-EAST-FINGERPRINT"]
    # Listen over there, dial here.
    - bind: [":10002", "ssh://west@FILL-IN-EAST-ADDRESS:2222?host_key=FILL-IN-EAST-FINGERPRINT"]
      proxy: ["api.shop.svc:80"]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: import-postgres
  labels: {postern.dev/config: service}
data:
  import_service_name: postgres
  ports: '[{"name": "pg", "port": 5432, "targetPort": 10001}]'
