package cli

import (
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

func TestPoliciesArePrintedForServicesAndForTheGatewaysOwnImports(t *testing.T) {
	const manifests = `
apiVersion: v1
kind: Service
metadata: {name: db, annotations: {postern.dev/network-policy: "true"}}
spec: {selector: {app: db}, ports: [{port: 80}]}
---
kind: ConfigMap
metadata: {name: orders, labels: {postern.dev/config: service}}
data: {import_service_name: orders, ports: '[{port: 80, targetPort: 10001}]'}
---
kind: ConfigMap
metadata: {name: orders, namespace: other, labels: {postern.dev/config: service}}
data: {ports: '['}
`
	s := newSite(t, "")
	policies := NetworkPolicies{LabelKey: configmap.DefaultLabelKey}
	policies.Gateway = types.NamespacedName{Namespace: "gate", Name: "postern"}
	succeed(t, policies.Run(s.console(manifests), []string{"-"}))
	assertPrinted(t, &s.out, "to.postern.dev/db: allowed")
	assertPrinted(t, &s.out, "to.postern.dev/orders: allowed")

	assertFails(t, policies.Run(s.console(manifests+"---\nkind: Service"), []string{"-"}), "standard input: document 4")
	assertPrinted(t, &s.out, "")
}
