package clusters

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/postern-dev/postern/test/testbed"
)

func TestAClusterIPReachesTheFarBackendUntilItsGrantIsUnlabelled(t *testing.T) {
	t.Parallel()
	p := newPair(t, 1)
	must(t, p.west.client.echo(p.west.backend.Addr))
	if p.east.client.echo(p.west.backend.Addr) == nil || p.west.client.echo(p.east.backend.Addr) == nil {
		t.Fatal("the clusters reach each other's pods without postern")
	}
	toDB, toAPI := p.west.client.waitOpen(p.db), p.east.client.waitOpen(p.api)
	atDB, atAPI := p.east.backend.Last(), p.west.backend.Last()
	unlabel := func(cm *corev1.ConfigMap) { delete(cm.Labels, testbed.LabelKey) }

	p.east.ns.Edit(t, "west-db", unlabel)
	_ = atDB.WaitEnded() // a reset or a clean end will do
	toDB.WaitClosed()
	if p.west.client.echo(p.db) == nil {
		t.Error("west still reaches db")
	}
	toAPI.AssertAlive() // on the same link

	p.east.ns.Edit(t, "west-api", unlabel)
	_ = atAPI.WaitEnded()
	toAPI.WaitClosed()
	if p.east.client.echo(p.api) == nil {
		t.Error("east still reaches api")
	}

	p.east.ns.Edit(t, "west-api", func(cm *corev1.ConfigMap) { cm.Labels = map[string]string{testbed.LabelKey: "allows"} })
	p.east.client.waitOpen(p.api)
}

// The steps are those of docs/replicas.md, first for the site that is dialled and then for the one that dials.
func TestNoNewConnectionFailsWhileLinkRotatesTheKeys(t *testing.T) {
	t.Parallel()
	public, hidden := newNodes(t)
	east, west := newSide(t, testbed.SharedCluster(t), public, "node-port"), newSide(t, testbed.SecondCluster(t), hidden)
	sides := map[string]*side{"east": east, "west": west}
	for _, s := range sides {
		s.addReplica()
	}
	link := linkCommand(t, sides)
	share := func(name, from, to string, flags ...string) route {
		host, port, _ := strings.Cut(sides[from].backend.Addr, ":")
		ns := sides[from].ns
		testbed.MustRun(t, ns.Cluster.Admin.Kubectl(t, "-n", ns.Name, "create", "service", "clusterip", name, "--tcp", port))
		testbed.MustRun(t, link(append([]string{name, "--from", from, "--to", to, "--host", host}, flags...)...))
		imported := route{sides[to].client, sides[to].waitService(name).Spec.ClusterIP + ":" + port}
		imported.from.waitOpen(imported.to).Close()
		return imported
	}
	address := hostPort(east.node.ip, east.service.Spec.Ports[0].NodePort)
	routes := []route{
		share("db", "east", "west", "--from-address", address), share("api", "west", "east"),
		share("old-db", "east", "west", "--first-port", "10001"), share("old-api", "west", "east", "--first-port", "10001"),
	}
	assertRepeatingWritesNothing := func(otherwise string) {
		host, _, _ := strings.Cut(east.backend.Addr, ":")
		for _, name := range []string{"db", "old-db"} {
			output := testbed.MustRun(t, link(name, "--from", "east", "--to", "west", "--host", host))
			if strings.Contains(output, "configmap/") {
				t.Fatalf("repeating a link %s:\n%s", otherwise, output)
			}
		}
	}
	traffic := startTraffic(t, routes...)

	for _, names := range [][2]string{{"east", "west"}, {"west", "east"}} {
		s, peer, keys := sides[names[0]], sides[names[1]], newIdentity(t)
		oldHost, oldClient := storedKey(t, s.ns, hostKey), storedKey(t, s.ns, clientKey)
		update := []string{"--update-keys", "--from", names[0], "--to", names[1]}
		testbed.MustRun(t, link(append(update,
			"--new-host-key", testbed.TempFile(t, "host.pub", keys[hostKey].Line),
			"--new-client-key", testbed.TempFile(t, "client.pub", keys[clientKey].Line))...))
		assertRepeatingWritesNothing("would drop the keys that were just added")
		storeKeys(t, s.ns, keys)

		old := s.replicas[0]
		s.addReplica()
		if early := testbed.Run(t, link(update...)); early.Wait() != 1 || !early.Stderr.Contains("use different keys") {
			t.Fatalf("while an old replica runs: %s%s", early.Stdout, early.Stderr)
		}
		s.terminate(old)
		s.reap(old)

		var held []*testbed.Stream
		for _, r := range routes {
			held = append(held, r.from.waitOpen(r.to))
		}
		testbed.MustRun(t, link(update...))
		traffic.assertNoneFailed("while " + names[0] + " rotated its keys")
		for _, stream := range held {
			stream.AssertAlive()
		}
		stored := testbed.MustRun(t, peer.ns.Cluster.Admin.Kubectl(t, "-n", peer.ns.Name, "get", "configmaps", "-o", "jsonpath={..data}"))
		if strings.Contains(stored, oldHost.Fingerprint) || strings.Contains(stored, strings.Fields(oldClient.Line)[1]) {
			t.Errorf("%s still trusts an old key: %s", names[1], stored)
		}
	}
	assertRepeatingWritesNothing("does not find it after the rotation")
}

// linkCommand returns a function that makes a postern link whose kubeconfig has a context for each side.
func linkCommand(t *testing.T, sides map[string]*side) func(args ...string) *exec.Cmd {
	t.Helper()
	merged := clientcmdapi.NewConfig()
	for name, s := range sides {
		own, err := clientcmd.LoadFromFile(s.ns.Cluster.Admin.Kubeconfig(t))
		must(t, err)
		current := own.Contexts[own.CurrentContext]
		merged.Clusters[name], merged.AuthInfos[name] = own.Clusters[current.Cluster], own.AuthInfos[current.AuthInfo]
		merged.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name, Namespace: s.ns.Name}
	}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, clientcmd.WriteToFile(*merged, path))
	return func(args ...string) *exec.Cmd {
		return testbed.Postern(t, append([]string{"link", "--kubeconfig", path}, args...)...)
	}
}
