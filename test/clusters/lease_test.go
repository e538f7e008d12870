package clusters

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

const reportAnnotation = "postern.dev/report"

func TestAReplicaReportsInALeaseThatItsPodOwns(t *testing.T) {
	t.Parallel()
	ns := testbed.SharedCluster(t).NewNamespace(t)
	installation := ns.Install(t)
	pod := installation.NewPod(t)
	installation.Start(t, pod)

	lease := waitReport(t, ns, pod)
	owners := lease.OwnerReferences
	if len(owners) != 1 || owners[0].APIVersion != "v1" || owners[0].Kind != "Pod" || owners[0].Name != pod.Name || owners[0].UID != pod.UID {
		t.Errorf("the Lease's owners are %+v, want only the pod", owners)
	}
	if of := lease.Labels["postern.dev/replica-of"]; of != "postern" {
		t.Errorf("the Lease is labelled a replica of %q", of)
	}
	if report := lease.Annotations[reportAnnotation]; !json.Valid([]byte(report)) || strings.Contains(report, "PRIVATE KEY") {
		t.Errorf("the report is not JSON, or holds a private key: %s", report)
	}

	served := testbed.Port(testbed.FreeAddr(t))
	ns.Apply(t,
		testbed.Rules("cache", "- {bind: [':%s'], proxy: [%s]}", served, testbed.StartBackend(t).Addr),
		testbed.Allows("mistaken", "alice: {dial: [postgres]}"))
	mistaken, err := ns.ConfigMaps().Get(t.Context(), "mistaken", metav1.GetOptions{})
	must(t, err)
	waitReport(t, ns, pod, served, "has no port", `"`+mistaken.ResourceVersion+`"`,
		storedKey(t, ns, hostKey).Line, storedKey(t, ns, clientKey).Line)
}

func TestALeaderThatStopsDeletesItsReportAndHandsOver(t *testing.T) {
	t.Parallel()
	ns := testbed.SharedCluster(t).NewNamespace(t)
	installation := ns.Install(t)
	first, second := installation.NewPod(t), installation.NewPod(t)
	gateway := installation.Start(t, first)
	testbed.Eventually(t, "the first replica leads", func() bool { return leader(t, ns) == first.Name })
	installation.Start(t, second)
	waitReport(t, ns, first)

	gateway.Signal(syscall.SIGTERM)
	if code := gateway.Wait(); code != 0 {
		t.Errorf("exited with %d", code)
	}

	if _, err := getLease(t, ns, "postern-replica-"+first.Name); !apierrors.IsNotFound(err) {
		t.Errorf("looking for the stopped replica's Lease: got %v, want it gone", err)
	}
	if leader(t, ns) == first.Name {
		t.Error("the stopped replica left its leadership to run out")
	}
	testbed.Eventually(t, "the second replica leads", func() bool { return leader(t, ns) == second.Name })
	waitReport(t, ns, second)
}

// waitReport returns a pod's Lease once its report contains every one of parts.
func waitReport(t *testing.T, ns *testbed.Namespace, pod *corev1.Pod, parts ...string) *coordinationv1.Lease {
	t.Helper()
	return testbed.Retry(t, pod.Name+" reports", func() (*coordinationv1.Lease, error) {
		lease, err := getLease(t, ns, "postern-replica-"+pod.Name)
		if err != nil {
			return nil, err
		}
		for _, part := range parts {
			if report := lease.Annotations[reportAnnotation]; !strings.Contains(report, part) {
				return nil, fmt.Errorf("%q is not in %s", part, report)
			}
		}
		return lease, nil
	})
}

// leader returns the name of the pod that leads, if any does.
func leader(t *testing.T, ns *testbed.Namespace) string {
	t.Helper()
	lease, err := getLease(t, ns, "postern-leader")
	if apierrors.IsNotFound(err) {
		return ""
	}
	must(t, err)
	return *cmp.Or(lease.Spec.HolderIdentity, new(""))
}

func getLease(t *testing.T, ns *testbed.Namespace, name string) (*coordinationv1.Lease, error) {
	return ns.Cluster.Client.CoordinationV1().Leases(ns.Name).Get(t.Context(), name, metav1.GetOptions{})
}
