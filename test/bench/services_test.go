package bench

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/test/testbed"
)

const (
	serviceCount, endpointsEach = 5000, 10
	changesPerSecond            = 100
	// Both users have a denial of a Service and of an address, so that each decision follows the endpoints.
	serviceDenials = `deny: ["app-1.%[1]s.svc:*", "10.250.0.0/16:*"]`
)

func benchService(namespace string, i int) *corev1.Service {
	name := fmt.Sprint("app-", i)
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{
			"app.kubernetes.io/name": name, "app.kubernetes.io/instance": name + "-production", "app.kubernetes.io/version": "1.24.3",
			"app.kubernetes.io/managed-by": "Helm", "team": fmt.Sprint("team-", i%50),
		}},
		Spec: corev1.ServiceSpec{
			Selector: map[string]string{"app.kubernetes.io/name": name}, ClusterIP: fmt.Sprintf("10.96.%d.%d", 10+i/250, 1+i%250),
			Ports: []corev1.ServicePort{{Name: "http", Port: 7000}, {Name: "metrics", Port: 9090}},
		},
	}
}

// benchSlice returns a Service's slice, as Kubernetes would write it. Each generation replaces one pod.
func benchSlice(namespace string, i, generation int) *discoveryv1.EndpointSlice {
	name := fmt.Sprint("app-", i)
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name + "-x7k2p", Labels: map[string]string{
			discoveryv1.LabelServiceName: name, discoveryv1.LabelManagedBy: service.WrittenByKubernetes,
		}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}, {Name: new("metrics"), Port: new(int32(9090))}},
	}
	for pod := generation; pod < generation+endpointsEach; pod++ {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{fmt.Sprintf("10.%d.%d.%d", 128+i/250, i%250, 1+pod%250)}, NodeName: new(fmt.Sprint("node-", pod)),
			Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
			TargetRef: &corev1.ObjectReference{
				Kind: "Pod", Namespace: namespace, Name: fmt.Sprint(name, "-5d9c7b6f4-", pod), UID: "0b0e8e0c-6c0f-4a57-9d57-3f6f1f0c2a11",
			},
		})
	}
	return slice
}

// BenchmarkServiceDecision times the decision function with all the Services in the table.
func BenchmarkServiceDecision(b *testing.B) {
	const fullName = "app-7.apps.svc.cluster.local."
	key, scope := testbed.NewKey(b), service.NewScope("", service.PodSearchList("postern", ""))
	scope.Required = []string{"apps"}
	clusterIP := netip.MustParseAddr(benchService("apps", 7).Spec.ClusterIP)
	denials := fmt.Sprintf(serviceDenials, "apps")
	for _, c := range []struct{ name, entry, host string }{
		{"as-typed", "dial: [app-7.apps.svc:7000]", "app-7.apps.svc"},
		{"other-spelling", "dial: [app-7.apps.svc.cluster.local:7000]", "app-7.apps"},
		{"cluster-ip", "dial: [app-7.apps.svc:7000]", clusterIP.String()},
		{"selector", "services: [{namespace: apps, selector: team=team-7}]", "app-7.apps"},
		{"wildcard-with-denials", `dial: ["*:*"], ` + denials, "app-7.apps"},
		{"selector-with-denials", "services: [{namespace: apps, selector: team=team-7}], " + denials, "app-7.apps"},
	} {
		runOnce(b, c.name, func(b *testing.B) figures {
			table := catalog.FromConfigMaps(
				[]*corev1.ConfigMap{testbed.Authorized("keys", "alice", key.Line), testbed.Allows("grant", "alice: {%s}", c.entry)},
				configmap.Settings{LabelKey: testbed.LabelKey, Services: scope}).Table
			for i := range serviceCount {
				svc := catalog.ServiceOf(benchService("apps", i))
				table.SetService(svc.Name, svc, access.NobodyAffected)
				table.SetSlice(svc.Name, catalog.SliceOf(benchSlice("apps", i, 0)), access.NobodyAffected)
			}
			request := access.Request{
				Login: access.Login{User: "alice", Fingerprint: key.Fingerprint}, Action: access.Dial,
				Target: address.Address{Host: c.host, Port: 7000},
			}
			unresolved := timeDecisions(b, table, request)
			request.LookedUp, request.Resolved, request.Dialled = fullName, []netip.Addr{clusterIP}, clusterIP
			return figures{"unresolved-µs": unresolved, "resolved-µs": timeDecisions(b, table, request)}
		})
	}
}

// timeDecisions returns the median time of a decision in microseconds, which is that of a thousand in milliseconds.
func timeDecisions(b *testing.B, table *access.Table, request access.Request) float64 {
	var batches samples
	for range 100 {
		began := time.Now()
		for range 1000 {
			if verdict := table.Decide(request, began); verdict.Refused() {
				b.Fatal(verdict.Reason)
			}
		}
		batches = append(batches, time.Since(began))
	}
	return batches.percentile(50)
}

// BenchmarkServices measures what many Services cost a gateway, and times a cut by unlabelling one, at rest and while endpoints change.
func BenchmarkServices(b *testing.B) {
	b.Setenv("GOMEMLIMIT", "900MiB") // as in the manifests
	runOnce(b, "services=5000", func(b *testing.B) figures {
		s := newServiceSite(b)
		without, with := s.startGateway("127.0.0.1:2223"), s.startGateway("127.0.0.1:2222", "--service-namespaces", s.apps)
		result := figures{"more-MiB": residentMiB(b, with, residentNow) - residentMiB(b, without, residentNow)}
		stop := s.churn()
		time.Sleep(20 * time.Second / time.Duration(*shrink))
		stop()
		result["more-peak-MiB"] = residentMiB(b, with, residentPeak) - residentMiB(b, without, residentPeak)
		without.Signal(syscall.SIGTERM)

		alice := s.login("alice")
		quiet := s.timeCuts(alice)
		openMany(b, s.login("bob").Client, "10.1.0.9:7000", 10_000 / *shrink)
		stop = s.churn()
		began, cpu := time.Now(), cpuSeconds([]int{with.PID()})
		time.Sleep(20 * time.Second / time.Duration(*shrink))
		result["churn-cores"] = (cpuSeconds([]int{with.PID()}) - cpu) / time.Since(began).Seconds()
		busy := s.timeCuts(alice)
		result["changes/s"] = stop()
		for name, cuts := range map[string]comparison{"cut": quiet, "churn-cut": busy} {
			result[name+"-p50-ms"], result[name+"-p99-ms"] = cuts.measured.percentile(50), cuts.measured.percentile(99)
			result[name+"/watch"] = cuts.measured.percentile(50) / cuts.baseline.percentile(50)
		}
		return result
	})
}

// A serviceSite has its Services in one namespace, and its gateways on an island, where the ClusterIPs are local.
type serviceSite struct {
	b          *testing.B
	ns         *testbed.Namespace
	apps       string
	island     *testbed.Island
	key        testbed.Key
	kubeconfig string
	changes    int
}

func newServiceSite(b *testing.B) *serviceSite {
	cluster := testbed.StartCluster(b)
	s := &serviceSite{b: b, ns: cluster.NewNamespace(b), apps: cluster.NewNamespace(b).Name, island: testbed.NewIsland(b),
		key: testbed.NewKey(b)}
	testbed.Serve(b, s.island.Listen(b, ":7000"), testbed.Echo)
	s.ns.Apply(b, testbed.Authorized("alice", "alice", s.key.Line), testbed.Authorized("bob", "bob", s.key.Line),
		testbed.Allows("alice-grant", "alice: {services: [{namespace: %[1]s, selector: access=dev}], "+serviceDenials+"}", s.apps),
		testbed.Allows("bob-grant", `bob: {dial: ["10.1.0.9:*", "*:*"], `+serviceDenials+"}", s.apps))
	account := s.ns.Install(b, "services-anywhere").Account
	s.kubeconfig = account.Via(testbed.RelayFrom(b, s.island.Listen(b, "127.0.0.1:0"), account.Addr)).Kubeconfig(b)

	var creators errgroup.Group
	creators.SetLimit(16)
	for i := range serviceCount / *shrink {
		creators.Go(func() error {
			_, serviceErr := cluster.Client.CoreV1().Services(s.apps).Create(b.Context(), benchService(s.apps, i), metav1.CreateOptions{})
			_, sliceErr := cluster.Client.DiscoveryV1().EndpointSlices(s.apps).Create(b.Context(), benchSlice(s.apps, i, 0), metav1.CreateOptions{})
			return errors.Join(serviceErr, sliceErr)
		})
	}
	if err := creators.Wait(); err != nil {
		b.Fatal(err)
	}
	return s
}

func (s *serviceSite) startGateway(listen string, args ...string) *testbed.Process {
	process := s.island.Start(s.b, testbed.GatewayCommand(s.b, append(args, "--kubeconfig", s.kubeconfig, "--ssh-listen", listen)...))
	process.Stderr.WaitFor("listening for SSH")
	return process
}

func (s *serviceSite) login(user string) *testbed.Client {
	conn, err := s.island.Dial(s.b.Context(), "tcp", ":2222")
	if err != nil {
		s.b.Fatal(err)
	}
	client, err := testbed.ConnectOver(s.b, conn, testbed.ClientConfig(user, s.key))
	if err != nil {
		s.b.Fatal(err)
	}
	return client
}

// churn replaces a pod of one Service after another, until stop returns the rate that was reached.
func (s *serviceSite) churn() (stop func() (perSecond float64)) {
	ctx, cancel := context.WithCancel(s.b.Context())
	var writers errgroup.Group
	writers.SetLimit(16)
	began, first, count := time.Now(), s.changes, serviceCount / *shrink
	writers.Go(func() error {
		for pace := rate.NewLimiter(changesPerSecond, 10); pace.Wait(ctx) == nil; s.changes++ {
			slice := benchSlice(s.apps, s.changes%count, 1+s.changes/count)
			writers.Go(func() error {
				_, err := s.ns.Cluster.Client.DiscoveryV1().EndpointSlices(s.apps).Update(s.b.Context(), slice, metav1.UpdateOptions{})
				return err
			})
		}
		return nil
	})
	return func() float64 {
		cancel()
		if err := writers.Wait(); err != nil {
			s.b.Fatal(err)
		}
		return float64(s.changes-first) / time.Since(began).Seconds()
	}
}

// timeCuts labels and unlabels one Service, and times each removal until the stream ends and until a bare watch sees it.
func (s *serviceSite) timeCuts(alice *testbed.Client) (cuts comparison) {
	ctx, svc := s.b.Context(), benchService(s.apps, 0)
	services := s.ns.Cluster.Client.CoreV1().Services(s.apps)
	now, err := services.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		s.b.Fatal(err)
	}
	watcher,
		err := s.ns.Cluster.Admin.Client(s.b).CoreV1().Services(s.apps).Watch(ctx, metav1.ListOptions{ResourceVersion: now.ResourceVersion})
	if err != nil {
		s.b.Fatal(err)
	}
	defer watcher.Stop()
	bare := newBareWatch(s.b, s.ns, watcher)
	label := func(value string) *timedWrite {
		return bare.start(func() error {
			patch := fmt.Appendf(nil, `{"metadata":{"labels":{"access":%s}}}`, value)
			_, err := services.Patch(ctx, svc.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
	}
	for range 200 / *shrink {
		write := label(`"dev"`)
		write.waitSeen(watch.Modified)
		stream := openAtOnce(s.b, alice, svc.Spec.ClusterIP+":7000")
		write.finish()
		stream.AssertAlive()

		write = label("null")
		stream.WaitClosed()
		closed := time.Since(write.began)
		cuts.add(closed, write.waitSeen(watch.Modified))
		write.finish()
	}
	return cuts
}
