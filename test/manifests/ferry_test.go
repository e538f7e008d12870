package manifests

import (
	"net/http"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// ferryTunnel has what matters of ferry's Deployment: its name, its selector and a container.
const ferryTunnel = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: ferry-tunnel}
spec:
  selector: {matchLabels: {app: ferry-tunnel}}
  template:
    metadata: {labels: {app: ferry-tunnel}}
    spec:
      serviceAccount: ferry-tunnel
      serviceAccountName: ferry-tunnel
      containers: [{name: tunnel, image: ferry-tunnel}]
`

func TestTheFerryOverlayReplacesTheTunnelInPlace(t *testing.T) {
	t.Parallel()
	ns := restrictedNamespace(t)
	testbed.MustRun(t, ns.Cluster.Admin.Kubectl(t, "apply", "-n", ns.Name, "-f", testbed.TempFile(t, "ferry.yaml", ferryTunnel)))

	installation := ns.InstallFrom(t, ns.Overlay(t, testbed.RepoPath("manifests", "overlays", "ferry")))

	pod := installation.NewPod(t)
	if len(pod.Spec.Containers) != 1 || pod.Spec.ServiceAccountName != "postern" {
		t.Fatalf("ferry's container or account is left in %+v", pod.Spec)
	}
	assertSelects(t, "ferry's Service", map[string]string{"app": "ferry-tunnel"}, pod)
	gateway := installation.Start(t, pod, "--identity", testbed.NewKey(t).Path) // in place of the volume
	if status, _ := gateway.Get("/health"); status != http.StatusOK {
		t.Errorf("/health, which ferry's control plane calls, answers %d", status)
	}
}
