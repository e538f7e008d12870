# The component alone, in the namespace of the suite's Gateways. There is no load balancer.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gateway-conformance-infra
resources:
  - namespace.yaml
components:
  - ../../../manifests/components/gateway-api
configMapGenerator:
  - name: postern-class
    literals: [service_type=ClusterIP]
    options: {disableNameSuffixHash: true}
patches:
  - target: {kind: GatewayClass}
    patch: |
      - op: add
        path: /spec/parametersRef
        value: {group: "", kind: ConfigMap, name: postern-class, namespace: gateway-conformance-infra}
