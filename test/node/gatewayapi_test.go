//go:build node

package node

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// The steps are those of docs/gateway-api.md. No other test may install the GatewayClass.
func TestARouteIsServedByTheHAProxyImage(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	module := strings.TrimSpace(run(t, command(t, "go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api")))
	for _, resource := range []string{"gatewayclasses", "gateways", "httproutes", "tcproutes", "referencegrants"} {
		file := filepath.Join(module, "config", "crd", "standard", "gateway.networking.k8s.io_"+resource+".yaml")
		ns.kubectl("apply", "--server-side", "--filename", file)
		ns.waitFor("", "get", resource)
	}

	overlay, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	component, err := filepath.Rel(overlay, testbed.RepoPath("manifests", "components", "gateway-api"))
	must(t, err)
	kustomization := fmt.Sprintf("namespace: %s\ncomponents: [%q]\nimages: [{name: postern-haproxy, newName: %q}]\n",
		ns.name, component, haproxyImage)
	must(t, os.WriteFile(filepath.Join(overlay, "kustomization.yaml"), []byte(kustomization), 0o600))
	ns.kubectl("apply", "--kustomize", overlay)

	ns.startServer("web", 80)
	ns.apply(`{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge},
  spec: {gatewayClassName: postern, listeners: [{name: http, port: 80, protocol: HTTP}]}}`)
	ns.apply(`{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: web},
  spec: {parentRefs: [{name: edge}], rules: [{backendRefs: [{name: web, port: 80}]}]}}`)
	ns.waitFor("gateway-edge", "get", "services")
	balancer := ns.provideBalancer("gateway-edge")
	ns.waitFor(balancer, "get", "gateway", "edge", "--output=jsonpath={.status.addresses}")
	waitAnswer(t, balancer, "web")
}
