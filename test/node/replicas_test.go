//go:build node

package node

import (
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestWhoAndWaitCoverBothReplicas(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.startServer("web", 80)
	ns.deploy("two-replicas")
	replicas := ns.pods("postern")
	if len(replicas) != 2 {
		t.Fatalf("got the pods %q, want two", replicas)
	}
	alice, bob := ns.grant("alice", "web:80"), ns.grant("bob", "web:80")

	var logins []*testbed.Process
	var bystanders []string
	for _, pod := range replicas {
		gateway, aliceLocal, bobLocal := ns.field(pod, ".status.podIP")+":2222", testbed.FreeAddr(t), testbed.FreeAddr(t)
		logins = append(logins, alice.ssh(gateway, "-N -L "+aliceLocal+":web:80"))
		bob.ssh(gateway, "-N -L "+bobLocal+":web:80")
		bystanders = append(bystanders, bobLocal)
		waitAnswer(t, aliceLocal, "web")
		waitAnswer(t, bobLocal, "web")
	}
	open := ns.postern("who", "alice", "--output", "json")
	for _, pod := range replicas {
		if !strings.Contains(open, strings.TrimPrefix(pod, "pod/")) {
			t.Errorf("who does not show alice at %s:\n%s", pod, open)
		}
	}

	ns.postern("revoke", "alice", "--wait")
	if open := ns.postern("who"); strings.Contains(open, "alice") || !strings.Contains(open, "bob") {
		t.Errorf("after revoke --wait, who should show bob alone:\n%s", open)
	}
	for i := range replicas {
		logins[i].Wait()
		waitAnswer(t, bystanders[i], "web")
	}
}

// Two namespaces stand for two clusters. West dials east, so one import runs over a dial and the other over a reverse listener.
func TestImportsAreReachedByNameAndLoseNoConnectionThroughRollingRestarts(t *testing.T) {
	t.Parallel()
	east, west := newNamespace(t), newNamespace(t)
	east.startServer("db", 80)
	west.startServer("api", 80)
	east.deploy("two-replicas", "node-port")
	west.deploy("two-replicas")
	link(east, "db", west)
	link(west, "api", east)

	inEast, inWest := east.startClient(), west.startClient()
	inWest.waitAnswer("http://db."+west.name+".svc.cluster.local", "db")
	inEast.waitAnswer("http://api", "api")
	clusterIP := west.field("service/db", ".spec.clusterIP")
	if got := strings.TrimSpace(run(t, inWest.probe("lookup", "db"))); got != clusterIP {
		t.Errorf("in west, db resolves to %s and not to the import at %s", got, clusterIP)
	}

	flows := []traffic{inWest.startTraffic("http://db"), inEast.startTraffic("http://api")}
	assertNoneFailed := func(when string) {
		for _, flow := range flows {
			flow.assertNoneFailed(when)
		}
	}
	assertNoneFailed("in steady state")
	east.restart("postern")
	assertNoneFailed("while the side that is dialled restarted")
	west.restart("postern")
	assertNoneFailed("while the side that dials restarted")
}

// link imports a Service of one namespace into another, with postern link.
func link(from *namespace, service string, to *namespace) {
	t := from.t
	t.Helper()
	config := "--kubeconfig=" + kubeconfig(t)
	for _, ns := range []*namespace{from, to} {
		run(t, command(t, "kubectl", config, "config", "set-context", ns.name, "--cluster=node", "--user=admin", "--namespace="+ns.name))
	}
	run(t, command(t, testbed.RepoPath("bin", "postern"), "link", service+"."+from.name, "--from", from.name, "--to", to.name, config))
}
