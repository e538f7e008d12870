apiVersion: v1
kind: Namespace
metadata:
  name: gateway-conformance-infra
