apiVersion: v1
kind: ConfigMap
metadata:
  name: east-keys
  labels: {postern.dev/config: authorized}
data:
  user: east
  authorized_keys: FILL-IN-EAST-PUBLIC-KEY
---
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
  name: postgres
  labels: {postern.dev/config: allows}
data:
  allows: |
    east:
      listen: [unix:///run/postern/sockets/postgres]
    west:
      dial: [unix:///run/postern/sockets/postgres]
