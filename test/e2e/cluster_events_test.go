package e2e

import (
	"slices"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func brokenAllows(name string) *corev1.ConfigMap {
	return testbed.Allows(name, "alice: {dial: [postgres]}")
}

// waitEvents waits for the last of want, and then expects exactly those: "CONFIGMAP TYPE REASON".
func waitEvents(t *testing.T, ns *testbed.Namespace, want ...string) {
	t.Helper()
	var got []string
	testbed.Eventually(t, "there is the Event "+want[len(want)-1], func() bool {
		events, err := ns.Cluster.Client.CoreV1().Events(ns.Name).List(t.Context(), metav1.ListOptions{})
		must(t, err)
		got = nil
		for _, event := range events.Items {
			got = append(got, event.InvolvedObject.Name+" "+event.Type+" "+event.Reason)
		}
		return slices.Contains(got, want[len(want)-1])
	})
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("got the Events %q, want %q", got, want)
	}
}

func TestEventsReportWhenAConfigMapBecomesInvalidAndWhenItRecovers(t *testing.T) {
	t.Parallel()
	s := startImportSite(t)
	s.Apply(t, brokenAllows("emptied"))
	waitEvents(t, s.Namespace, "emptied Warning Invalid") // and none for the clean start
	s.Apply(t, testbed.Allows("emptied", ""), brokenAllows("team"))
	waitEvents(t, s.Namespace, "emptied Warning Invalid", "team Warning Invalid")
	described := testbed.MustRun(t, s.Cluster.Admin.Kubectl(t, "describe", "configmap", "team", "-n", s.Name))
	assertMatches(t, described, `Warning +Invalid .*alice.dial\[0\]: "postgres" has no port`)

	s.Apply(t, testbed.Allows("team", "alice: {dial: [postgres:5432]}"))
	waitEvents(t, s.Namespace, "emptied Warning Invalid", "team Warning Invalid", "team Normal Recovered")

	s.createService("theirs", nil, corev1.ServicePort{Port: 80})
	s.Apply(t, testbed.Import("clash", "theirs", testbed.ImportPort("", 80, 10002)))
	waitEvents(t, s.Namespace, "emptied Warning Invalid", "team Warning Invalid", "team Normal Recovered", "clash Warning NotEnforced")
}

func TestOnlyTheLeaderRecordsEventsAndItsSuccessorRepeatsNone(t *testing.T) {
	t.Parallel()
	s := newImportSite(t)
	s.Apply(t, brokenAllows("first"))
	s.start()
	waitEvents(t, s.Namespace, "first Warning Invalid")

	followerLog := testbed.StartWriteLog(t, s.installation.Account)
	s.installation.Account = followerLog.Account
	follower := s.installation.Start(t, s.installation.NewPod(t), "--shutdown-delay", "0s")
	s.Apply(t, brokenAllows("second"))
	follower.WaitLog("second", "has no port")
	waitEvents(t, s.Namespace, "first Warning Invalid", "second Warning Invalid")
	if writes := followerLog.Writes("events"); len(writes) > 0 {
		t.Errorf("a follower wrote %q", writes)
	}

	s.stop()
	testbed.Eventually(t, "the new leader has gone through the faults", func() bool { return len(followerLog.Writes("events")) >= 2 })
	s.Apply(t, brokenAllows("third"))
	waitEvents(t, s.Namespace, "first Warning Invalid", "second Warning Invalid", "third Warning Invalid")

	follower.Signal(syscall.SIGTERM)
	follower.Wait()
	s.start()
	testbed.Eventually(t, "the restarted leader has gone through the faults", func() bool { return len(followerLog.Writes("events")) >= 6 })
	s.Apply(t, brokenAllows("fourth"))
	waitEvents(t, s.Namespace, "first Warning Invalid", "second Warning Invalid", "third Warning Invalid", "fourth Warning Invalid")
}
