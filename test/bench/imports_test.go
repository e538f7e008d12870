package bench

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/postern-dev/postern/test/testbed"
)

// BenchmarkImports times many rules and imports from their creation until all are served, and then
// counts the API writes that one more costs. docs/performance.md explains the figures.
func BenchmarkImports(b *testing.B) {
	for _, size := range []int{10, 1000} {
		b.Run(fmt.Sprintf("imports=%d", size), func(b *testing.B) { benchmarkImports(b, size) })
	}
}

func benchmarkImports(b *testing.B, size int) {
	const podIP = "192.0.2.1" // nothing dials it
	ns := testbed.StartCluster(b).NewNamespace(b)
	identity, installation := testbed.NewKey(b), ns.Install(b)
	peer := startImportPeer(b, identity)
	log := testbed.StartWriteLog(b, installation.Account)
	installation.Account = log.Account
	ns.Publish(b, "postern", podIP)
	gateway := installation.Start(b, installation.NewPod(b, podIP), "--identity", identity.Path)
	ready := watchReadyImports(b, ns)

	tunnels := make([]importedTunnel, size)
	for i := range tunnels {
		tunnels[i] = peer.newTunnel(b, fmt.Sprintf("import%d", i))
	}
	began := time.Now()
	var created time.Duration
	var creator errgroup.Group
	creator.Go(func() error { // meanwhile the watch must be read, or the API server would end it
		defer func() { created = time.Since(began) }()
		return createTunnels(b, ns, tunnels)
	})
	ready.waitFor(size)
	converged := time.Since(began)
	if err := creator.Wait(); err != nil {
		b.Fatal(err)
	}
	for _, tunnel := range tunnels {
		tunnel.assertServed(b)
	}

	// The two counts share their boundaries, so a write that comes late is still in one of them.
	count := func() int { return len(log.Writes("services", "endpointslices", "events")) }
	var adding, removing int
	var adds samples
	counted, leaseWrites := count(), len(log.Writes("leases"))
	sinceLast := func() int {
		before := counted
		counted = count()
		return counted - before
	}
	for b.Loop() {
		extra := peer.newTunnel(b, fmt.Sprintf("extra%d", len(adds)))
		began := time.Now()
		ns.Apply(b, extra.rule, extra.service)
		ready.waitFor(size + 1)
		adds = append(adds, time.Since(began))
		adding += sinceLast()
		extra.assertServed(b)

		ns.Delete(b, extra.service.Name)
		ns.Delete(b, extra.rule.Name)
		testbed.Eventually(b, "the Service is gone", func() bool {
			_, err := ns.Cluster.Client.CoreV1().Services(ns.Name).Get(b.Context(), extra.service.Name, metav1.GetOptions{})
			return apierrors.IsNotFound(err)
		})
		ready.waitFor(size)
		removing += sinceLast()
	}

	rounds := float64(len(adds))
	b.ReportMetric(0, "ns/op") // a round is several things, so leave its time out
	b.ReportMetric(converged.Seconds(), "converge-s")
	b.ReportMetric(created.Seconds(), "create-s")
	b.ReportMetric(adds.percentile(50), "add-p50-ms")
	b.ReportMetric(float64(adding)/rounds, "writes/add")
	b.ReportMetric(float64(removing)/rounds, "writes/remove")
	b.ReportMetric(float64(len(log.Writes("leases"))-leaseWrites)/rounds, "lease-writes/round")
	b.ReportMetric(residentMiB(b, gateway.Process, residentPeak), "peak-MiB")
}

// importPeer is the far side: a gateway, and the backend that every rule dials through it.
type importPeer struct{ hop, backend string }

func startImportPeer(b *testing.B, client testbed.Key) importPeer {
	hostKey, backend := testbed.NewKey(b), testbed.StartBackend(b)
	dir := testbed.NewDir(b, testbed.Authorized("west-key", "west", client.Line),
		testbed.Allows("west-grant", "west: {dial: [%s]}", backend.Addr))
	gateway := testbed.StartGateway(b, "--dir", dir.Path, "--identity", hostKey.Path)
	return importPeer{hop: "ssh://west@" + gateway.SSHAddr + "?host_key=" + hostKey.Fingerprint, backend: backend.Addr}
}

// importedTunnel is a rule, and the import that names its port.
type importedTunnel struct {
	addr          string
	rule, service *corev1.ConfigMap
}

func (p importPeer) newTunnel(b *testing.B, name string) importedTunnel {
	addr := testbed.FreeAddr(b)
	port, err := strconv.Atoi(testbed.Port(addr))
	if err != nil {
		b.Fatal(err)
	}
	return importedTunnel{
		addr: addr,
		// A port that is bound to loopback would never count as ready.
		rule:    testbed.Rules(name+"-rule", `[{bind: [":%d"], proxy: [%q, %q]}]`, port, p.backend, p.hop),
		service: testbed.Import(name, name, testbed.ImportPort("", 80, port)),
	}
}

func (t importedTunnel) assertServed(b *testing.B) {
	stream := testbed.Dial(b, t.addr)
	defer stream.Close()
	stream.AssertAlive()
}

func createTunnels(b *testing.B, ns *testbed.Namespace, tunnels []importedTunnel) error {
	var creators errgroup.Group
	creators.SetLimit(16)
	for _, tunnel := range tunnels {
		for _, cm := range []*corev1.ConfigMap{tunnel.rule, tunnel.service} {
			creators.Go(func() error {
				_, err := ns.ConfigMaps().Create(b.Context(), cm, metav1.CreateOptions{})
				return err
			})
		}
	}
	return creators.Wait()
}

// readyImports follows the generated slices. Polling a list of them would take a core.
type readyImports struct {
	b      *testing.B
	events <-chan watch.Event
	ready  map[string]bool // by the slice's name
}

func watchReadyImports(b *testing.B, ns *testbed.Namespace) *readyImports {
	watcher, err := ns.Cluster.Client.DiscoveryV1().EndpointSlices(ns.Name).Watch(b.Context(),
		metav1.ListOptions{LabelSelector: "postern.dev/gateway"})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(watcher.Stop)
	return &readyImports{b: b, events: watcher.ResultChan(), ready: map[string]bool{}}
}

// waitFor returns once exactly count slices have a ready endpoint.
func (r *readyImports) waitFor(count int) {
	for len(r.ready) != count {
		select {
		case event := <-r.events:
			slice, ok := event.Object.(*discoveryv1.EndpointSlice)
			if !ok {
				r.b.Fatalf("the watch ended with %v", event.Object)
			}
			delete(r.ready, slice.Name)
			if event.Type != watch.Deleted && slices.ContainsFunc(slice.Endpoints, isReady) {
				r.ready[slice.Name] = true
			}
		case <-time.After(testbed.Patience):
			r.b.Fatalf("stuck at %d ready imports, want %d", len(r.ready), count)
		}
	}
}

func isReady(endpoint discoveryv1.Endpoint) bool {
	return endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready
}
