package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

func TestAThrottledGatewayKeepsItsWatchesAndStillRevokes(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	gate := s.behindGate()
	s.start(s.aliceKeys(), s.aliceDB())
	alice := s.connectAlice()

	gate.Throttle("configmaps", 8*time.Second)
	testbed.Within(t, time.Minute, "the log names throttling", func() bool { return s.gateway.Stderr.Contains("throttling", "allows") })
	s.ns.Delete(t, "alice-db")
	alice.waitCut()
	if breaks := s.watchBreaks("allows", "silent") + s.watchBreaks("allows", "failed"); breaks > 0 {
		t.Errorf("%v watches count as broken", breaks)
	}
	s.assertBystanderUndisturbed()
}

func TestAfterARestoreOfEtcdAReplicaWithABrokenWatchDoesNotCountAsHavingEnforced(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartCluster(t)
	s := newClusterSiteOn(t, cluster)
	gate := s.behindGate()
	s.start(s.aliceKeys(), s.aliceDB())
	alice := s.connectAlice()
	backup := cluster.BackUpEtcd(t)
	for i := range 300 {
		s.apply(testbed.Allows("churn", "user%d: {dial: [%s]}", i, s.web.Addr))
	}
	s.settle()
	postern := func(args ...string) *testbed.Process {
		return testbed.Run(t, testbed.Postern(t, append(args, "-n", s.ns.Name, "--kubeconfig", cluster.Admin.Kubeconfig(t))...))
	}

	gate.Throttle("configmaps", time.Second)
	cluster.RestoreEtcd(t, backup)
	testbed.Eventually(t, "the report names the broken watch", func() bool {
		return postern("status").Stdout.Contains("alice-db", "its watch is broken", "throttling")
	})
	lock := postern("lock", "alice", "--wait", "--timeout", "1s")
	assertMentions(t, fmt.Sprint("exit ", lock.Wait(), lock.Stderr), "exit 1", "has not enforced it", "its watch is broken")
	alice.stream.AssertAlive()

	gate.Unthrottle()
	if again := postern("lock", "alice", "--wait", "--timeout", "28s"); again.Wait() != 0 {
		t.Fatalf("lock --wait failed: %s", again.Stderr)
	}
	s.gateway.AssertNoLogin("alice", s.aliceKey)
	alice.waitCut()
	s.gateway.WaitLog("gone back to an earlier version")
	s.assertBystanderUndisturbed()
}
