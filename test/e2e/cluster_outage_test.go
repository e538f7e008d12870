package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestDuringAnOutageTheGatewayServesWhatItKnewAndThenCatchesUp(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	relay := s.behindRelay()
	s.start(s.aliceKeys(), s.aliceDB())
	alice := s.connectAlice()

	relay.Cut()
	s.waitOutageNoticed()
	s.gateway.WaitLog("cannot reach the API server")
	s.apply(testbed.Allows("alice-web", "alice: {dial: [%s]}", s.web.Addr))

	alice.stream.AssertAlive()
	alice.login.AssertRefused(s.web.Addr)
	s.assertBystanderUndisturbed()
	if !s.gateway.Ready() {
		t.Error("the gateway is not ready, so its Service would stop sending it traffic")
	}

	relay.Restore()
	alice.login.Open(s.web.Addr).AssertAlive()
	alice.stream.AssertAlive()
	s.assertBystanderUndisturbed()
}

func TestADeleteDuringAnOutageRevokesWhenItEnds(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	relay := s.behindRelay()
	s.start(s.aliceKeys(), s.aliceDB())
	alice := s.connectAlice()

	relay.Cut()
	s.ns.Delete(t, "alice-db")
	s.waitOutageNoticed()
	alice.stream.AssertAlive()
	relay.Restore()

	alice.waitCut()
	alice.login.AssertRefused(s.db.Addr)
	s.assertBystanderUndisturbed()
}

// A restarted API server cannot replay the delete. It shows only as a gap in the next list.
func TestADeleteThatNoWatchEverReportsRevokesAfterTheRelist(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartCluster(t)
	s := newClusterSiteOn(t, cluster)
	relay := s.behindRelay()
	s.start(s.aliceKeys(), s.aliceDB())
	alice := s.connectAlice()

	relay.Cut()
	s.ns.Delete(t, "alice-keys")
	cluster.StopAPIServer()
	cluster.StartAPIServer(t)
	alice.stream.AssertAlive()
	relay.Restore()

	alice.waitCut()
	s.gateway.AssertNoLogin("alice", s.aliceKey)
	s.assertBystanderUndisturbed()
}

func TestAnAPIServerRestartDisturbsNobody(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartCluster(t)
	s := newClusterSiteOn(t, cluster)
	s.start(s.aliceKeys(), s.aliceDB())
	alice := s.connectAlice()

	cluster.StopAPIServer()
	s.waitOutageNoticed()
	s.assertBystanderUndisturbed()
	cluster.StartAPIServer(t)

	s.settle()
	alice.stream.AssertAlive()
	s.ns.Edit(t, "alice-db", removeLabels)
	alice.waitCut()
	s.assertBystanderUndisturbed()
}

func TestASilentWatchIsNoticedCountedAndReplaced(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	relay := s.behindRelay()
	s.start(s.aliceKeys(), s.aliceDB())
	alice := s.connectAlice()

	// Only the connections of this moment are lost, as when a NAT or a load balancer forgets them.
	relay.BlackHole()
	relay.Restore()
	s.ns.Delete(t, "alice-db")

	// With client-go's own pings, the dead connection would be used for 45 s.
	testbed.Within(t, 40*time.Second, "the gateway counts a silent watch and cuts alice's stream", func() bool {
		return s.watchBreaks("allows", "silent") > 0 && s.db.Live() == 0
	})
	alice.waitCut()
	s.assertBystanderUndisturbed()
}

func TestTheGatewayCatchesUpAfterEvenItsRetriesWereSilentlyDropped(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	relay := s.behindRelay()
	s.start(s.aliceKeys(), s.aliceDB())
	alice := s.connectAlice()

	relay.BlackHole()
	s.ns.Delete(t, "alice-db")
	accepted := relay.Accepted()
	testbed.Within(t, time.Minute, "the gateway dials into the black hole", func() bool { return relay.Accepted() > accepted })
	s.assertBystanderUndisturbed()
	relay.Restore()

	testbed.Within(t, time.Minute, "alice's stream is cut", func() bool { return s.db.Live() == 0 })
	alice.waitCut()
	s.assertBystanderUndisturbed()
}

func TestAStartWithNoAPIServerSaysSoAndStaysClosed(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	relay := s.behindRelay()
	relay.Cut()

	s.launchAndAssertClosed("cannot reach the API server")

	relay.Restore()
	s.waitReady()
}

func TestAStartWithoutRightsSaysWhichAndStaysClosed(t *testing.T) {
	t.Parallel()
	for missing, held := range map[string]string{"list": "get", "watch": "list"} {
		t.Run(missing, func(t *testing.T) {
			t.Parallel()
			s := newClusterSite(t)
			testbed.MustRun(t, s.ns.Cluster.Admin.Kubectl(t, "-n", s.ns.Name, "patch", "role", "postern", "--type=json",
				"--patch", `[{"op": "replace", "path": "/rules/0/verbs", "value": ["`+held+`"]}]`))
			testbed.Eventually(t, "the right is gone", func() bool {
				return !s.installation.Account.Can(t, authorizationv1.ResourceAttributes{Namespace: s.ns.Name, Resource: "configmaps", Verb: missing})
			})

			s.launchAndAssertClosed("not allowed to " + missing + " configmaps")

			s.ns.Install(t)
			s.waitReady()
		})
	}
}

// With keys but no allows, a locked user could log in.
func TestNobodyIsAdmittedBeforeEveryKindHasSynced(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	gate := s.behindGate()
	gate.Block("allows")
	// The report of this mistake shows when the keys have been read.
	s.apply(testbed.Authorized("carol-keys", "carol", "not a key"))

	sshAddr := s.launchAndAssertClosed("list configmaps")
	s.gateway.WaitLog("carol-keys")
	if s.gateway.Ready() || testbed.Listening(sshAddr) {
		t.Fatal("the gateway opened on the keys alone")
	}

	gate.Unblock("allows")
	s.waitReady()
}

// launchAndAssertClosed runs a gateway that must give reason, in its log and at /readyz, for staying
// closed. It returns where SSH would be.
func (s *clusterSite) launchAndAssertClosed(reason string) (sshAddr string) {
	s.t.Helper()
	sshAddr = testbed.FreeAddr(s.t)
	s.launch("--ssh-listen", sshAddr)
	s.gateway.WaitLog(reason)
	testbed.Eventually(s.t, "/readyz fails with "+reason, func() bool {
		status, body := s.gateway.Get("/readyz")
		return status == http.StatusServiceUnavailable && strings.Contains(body, reason)
	})
	if testbed.Listening(sshAddr) {
		s.t.Error("the SSH port is open")
	}
	if status, _ := s.gateway.Get("/healthz"); status != http.StatusOK {
		s.t.Errorf("/healthz is %d, but a restart would not help", status)
	}
	return sshAddr
}
