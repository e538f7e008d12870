package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func TestAReplicaCountsUntilItsPodIsKnownToBeGone(t *testing.T) {
	expiredWithPod := func(pod string) *coordinationv1.Lease {
		l := lease(enforcing(pod, "5"), time.Hour)
		l.OwnerReferences = []metav1.OwnerReference{{Kind: "Pod", Name: pod}}
		return l
	}
	recreated := &corev1.Pod{ObjectMeta: named("recreated")}
	recreated.UID = "another"
	slice := &discoveryv1.EndpointSlice{ObjectMeta: named("postern-1")}
	slice.Labels = map[string]string{discoveryv1.LabelServiceName: "postern"}
	for pod, ready := range map[string]bool{"working": true, "no-lease": true, "starting": false} {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: pod}, Conditions: discoveryv1.EndpointConditions{Ready: &ready},
		})
	}
	g, client := installed(lease(enforcing("working", "5"), 0), slice, recreated, &corev1.Pod{ObjectMeta: named("frozen")},
		expiredWithPod("frozen"), expiredWithPod("deleted"), expiredWithPod("recreated"))
	expect := func(want string) {
		t.Helper()
		replicas, err := g.Replicas(t.Context())
		assertError(t, err, "")
		var got []string
		for _, r := range replicas {
			got = append(got, fmt.Sprint(r.Pod, "=", r.Working()))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	expect("frozen=false no-lease=false working=true")
	forbid(client, "get", "pods")
	expect("deleted=false frozen=false no-lease=false recreated=false working=true")
}

func TestAVersionFromBeforeARestoreIsNotTrusted(t *testing.T) {
	g, _ := installed(lease(enforcing("a", "100"), 0), lease(enforcing("b", "101"), 0))
	replicas, err := g.Replicas(t.Context())
	assertError(t, err, "")
	if !replicas[0].Enforces(configmap.Allows, "5") || replicas[1].Enforces(configmap.Allows, "5") {
		t.Errorf("got %+v", replicas)
	}
}

func TestASnapshotUsesTheLabelKeyOfTheNewestReport(t *testing.T) {
	older, newer := enforcing("a", "5"), enforcing("b", "5")
	older.Settings.LabelKey, newer.Settings.LabelKey = "old", "new"
	for given, want := range map[string]string{"": "", "new": "", "old": "reads the label new, not old"} {
		g, _ := installed(lease(older, time.Second), lease(newer, 0))
		g.LabelKey = given
		snapshot, err := g.Snapshot(t.Context())
		assertError(t, err, "")
		assertError(t, snapshot.CheckRead(), want)
	}
}

func TestTheReportedAddressIsPreferredToTheServices(t *testing.T) {
	service := &corev1.Service{ObjectMeta: named("postern"), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Name: "ssh", Port: 22, NodePort: 30022}},
	}}
	node := &corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
		{Type: corev1.NodeInternalIP, Address: "10.0.0.1"}, {Type: corev1.NodeExternalIP, Address: "192.0.2.1"},
	}}}
	g, _ := installed(service, node)
	for reported, want := range map[string]string{"": "192.0.2.1:30022", "gate.test": "gate.test:22", "gate.test:2222": "gate.test:2222"} {
		replica := Replica{Report: report.Report{Version: report.Version, PublicAddress: reported}, Renewed: time.Now()}
		if got := g.Address(t.Context(), []Replica{replica}); got != want {
			t.Errorf("%q: got %q, want %q", reported, got, want)
		}
	}
}
