# A bastion behind a load balancer: alice, as one of the group dba, may reach a database.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: postern
resources:
  - ../../manifests/base
components:
  - ../../manifests/components/load-balancer
  - ../../manifests/components/two-replicas
images:
  - name: postern
    newName: FILL-IN-IMAGE
generatorOptions:
  # With a suffix, an edit would leave the old ConfigMap behind, and a removed key would still work.
  disableNameSuffixHash: true
configMapGenerator:
  - name: alice
    options:
      labels: {postern.dev/config: authorized}
    literals: [user=alice, groups=dba]
    files: [authorized_keys=alice.pub]
  - name: dba
    options:
      labels: {postern.dev/config: allows}
    files: [allows=dba.yaml]
