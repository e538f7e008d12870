package bench

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/postern-dev/postern/test/testbed"
)

// BenchmarkNetworkPolicies times a gateway from its start until Services that exist already all have
// their policies, and then counts what a restart writes. It runs once, whatever -benchtime says.
func BenchmarkNetworkPolicies(b *testing.B) {
	const services = 1000
	ns := testbed.StartCluster(b).NewNamespace(b)
	installation := ns.Install(b, "network-policies")
	log := testbed.StartWriteLog(b, installation.Account)
	installation.Account = log.Account
	var creators errgroup.Group
	creators.SetLimit(16)
	for i := range services {
		creators.Go(func() error { return createGuardedService(b, ns, fmt.Sprintf("service%d", i)) })
	}
	if err := creators.Wait(); err != nil {
		b.Fatal(err)
	}
	policies, err := ns.Cluster.Client.NetworkingV1().NetworkPolicies(ns.Name).Watch(b.Context(), metav1.ListOptions{})
	if err != nil {
		b.Fatal(err)
	}
	defer policies.Stop()

	pod := installation.NewPod(b)
	testbed.Binary(b) // building it is not part of the time
	began := time.Now()
	gateway := installation.Start(b, pod, "--shutdown-delay", "0s")
	waitAdded(b, policies, services+1) // one is the gateway's own
	converged, peak := time.Since(began), residentMiB(b, gateway.Process, residentPeak)
	stop := func() int {
		gateway.Signal(syscall.SIGTERM)
		gateway.Wait()
		return len(log.Writes("networkpolicies"))
	}
	firstWrites := stop()

	// The policy of one more Service shows that the new gateway has been through them all.
	if err := createGuardedService(b, ns, "marker"); err != nil {
		b.Fatal(err)
	}
	gateway = installation.Start(b, pod, "--shutdown-delay", "0s")
	waitAdded(b, policies, 1)
	resyncWrites := stop() - firstWrites - 1
	if resyncWrites != 0 {
		b.Errorf("a resync made %d writes", resyncWrites)
	}

	for b.Loop() { // without it, the whole would be run again
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(converged.Seconds(), "converge-s")
	b.ReportMetric(float64(firstWrites), "converge-writes")
	b.ReportMetric(float64(resyncWrites), "resync-writes")
	b.ReportMetric(peak, "peak-MiB")
}

func createGuardedService(b *testing.B, ns *testbed.Namespace, name string) error {
	_, err := ns.Cluster.Client.CoreV1().Services(ns.Name).Create(b.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Annotations: map[string]string{"postern.dev/network-policy": "true", "postern.dev/client-namespaces": "team=shop"},
		},
		Spec: corev1.ServiceSpec{Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	return err
}

func waitAdded(b *testing.B, watcher watch.Interface, count int) {
	for ; count > 0; count-- {
		select {
		case event := <-watcher.ResultChan():
			if event.Type != watch.Added {
				b.Fatalf("want only new objects, got %s %v", event.Type, event.Object)
			}
		case <-time.After(testbed.Patience):
			b.Fatalf("%d objects are still missing", count)
		}
	}
}
