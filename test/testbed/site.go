package testbed

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Site is a gateway that shares Services with others. Each replica has an Island, so that all can listen on the same ports. There,
// every ClusterIP and pod address answers at the BackendPorts with its own address, and then echoes.
type Site struct {
	*Namespace
	// User is who the site is at the others.
	User string
	Key  Key
	// Domain is that of the site's DNS. Set it before the first replica starts.
	Domain       string
	Log          *WriteLog
	Installation *Installation

	t testing.TB

	mu       sync.Mutex
	replicas []*SiteReplica // those that run
	started  int
	dialled  *Site
	turn     int
	down     bool
}

// BackendPorts are where the Services of a Site may listen.
var BackendPorts = []int32{7000, 7001}

// siteAddress is where a replica finds the site that its own dials.
const siteAddress = "127.0.0.1:2200"

// A SiteReplica is one pod of a Site.
type SiteReplica struct {
	*Process
	Island *Island
	IP     string

	network *Relay
	launch  func()
}

// NewSite installs the manifests with some components, and starts no replica.
func NewSite(t testing.TB, cluster *Cluster, user string, components ...string) *Site {
	t.Helper()
	Binary(t)
	s := &Site{Namespace: cluster.NewNamespace(t), User: user, Key: NewKey(t), Domain: "cluster.local", t: t}
	s.Installation = s.Install(t, components...)
	s.Log = StartWriteLog(t, s.Installation.Account)
	return s
}

// Dials links the site to another. A balancer spreads its connections over the other's replicas.
func (s *Site) Dials(other *Site) {
	s.t.Helper()
	s.Reaches(other)
	s.Apply(s.t, ConfigMap(other.User, "peer", map[string]string{"user": other.User, "hops": fmt.Sprintf("[%q]", s.HopTo(other))}))
}

// Reaches is Dials without the peer ConfigMap.
func (s *Site) Reaches(other *Site) {
	s.t.Helper()
	s.mu.Lock()
	s.dialled = other
	s.mu.Unlock()
	other.Apply(s.t, Authorized(s.User, s.User, s.Key.Line))
}

// HopTo returns the hop that logs in to the site that this one reaches.
func (s *Site) HopTo(other *Site) string {
	return fmt.Sprintf("ssh://%s@%s?host_key=%s", s.User, siteAddress, other.Key.Fingerprint)
}

func (s *Site) dialOut() (net.Conn, error) {
	s.mu.Lock()
	other, down := s.dialled, s.down
	s.mu.Unlock()
	if other == nil || down {
		return nil, errors.New("no route")
	}
	other.mu.Lock()
	defer other.mu.Unlock()
	if len(other.replicas) == 0 {
		return nil, errors.New("no replica")
	}
	other.turn++
	return other.replicas[other.turn%len(other.replicas)].Island.TryDial("127.0.0.1:2222")
}

// SetDown closes the links that the site has dialled and refuses new ones, or lets them pass again.
func (s *Site) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
	for _, r := range s.replicas {
		if down {
			r.network.Cut()
		}
		r.network.Restore()
	}
}

// Start runs one more replica.
func (s *Site) Start(args ...string) *SiteReplica {
	t := s.t
	t.Helper()
	s.started++
	r := &SiteReplica{Island: NewIsland(t), IP: fmt.Sprint("192.0.2.", s.started)}
	for _, port := range BackendPorts {
		Serve(t, r.Island.Listen(t, fmt.Sprint(":", port)), func(conn net.Conn) error {
			_, _ = fmt.Fprintln(conn, conn.LocalAddr()) // if this fails, so does the echo
			return Echo(conn)
		})
	}
	r.network = RelayTo(t, r.Island.Listen(t, siteAddress), s.dialOut)
	installation := *s.Installation
	installation.Account = s.Log.Account.Via(RelayFrom(t, r.Island.Listen(t, "127.0.0.1:0"), s.Log.Account.Addr))
	pod, dns := installation.NewPod(t, r.IP), r.Island.StartClusterDNS(t, s.Namespace, s.Domain)
	args = append([]string{"--identity", s.Key.Path, "--shutdown-delay", "0s"}, args...)
	r.launch = func() {
		r.Process = r.Island.Start(t, dns.Use(t, installation.Command(t, pod, args...)))
		r.Stderr.WaitFor("listening for SSH")
	}
	r.launch()
	s.setReplicas(append(s.Replicas(), r))
	return r
}

// Stop ends a replica as a rolling restart does.
func (s *Site) Stop(r *SiteReplica) {
	s.t.Helper()
	r.Signal(syscall.SIGTERM)
	s.setReplicas(slices.DeleteFunc(s.Replicas(), func(other *SiteReplica) bool { return other == r }))
	if status := r.Wait(); status != 0 {
		s.t.Fatalf("the replica exited with %d", status)
	}
}

// Restart kills the replica's process, and starts it again in the same pod.
func (r *SiteReplica) Restart() {
	r.Kill()
	r.launch()
}

// Replicas returns those that run.
func (s *Site) Replicas() []*SiteReplica {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.replicas)
}

func (s *Site) setReplicas(replicas []*SiteReplica) {
	s.mu.Lock()
	s.replicas = replicas
	s.mu.Unlock()
	var ips []string
	for _, r := range replicas {
		ips = append(ips, r.IP)
	}
	s.Publish(s.t, "postern", ips...)
}

// Open connects to a port of the replica, and returns the address of the backend that answers.
func (r *SiteReplica) Open(t testing.TB, port int32) (_ *Stream, backend string, _ error) {
	conn, err := r.Island.TryDial(fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return nil, "", err
	}
	stream := NewStream(t, conn)
	line, err := bufio.NewReader(conn).ReadString('\n') // the backend sends nothing else until it is sent something
	return stream, strings.TrimSpace(line), err
}

// PodService returns a Service with a pod selector, whose ports are called p7000 and so on.
func PodService(name string, labels map[string]string, ports ...int32) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: corev1.ServiceSpec{Selector: map[string]string{"app": name}},
	}
	for _, port := range ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", port), Port: port})
	}
	return service
}

// PublishPods simulates the EndpointSlice controller for a headless Service on the first of the BackendPorts. The pods are
// SERVICE-0 at 10.1.1.0, and so on.
func (n *Namespace) PublishPods(t testing.TB, service string, ready ...bool) {
	t.Helper()
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: service + "-pods", Labels: map[string]string{
			discoveryv1.LabelServiceName: service, discoveryv1.LabelManagedBy: "endpointslice-controller.k8s.io",
		}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new(fmt.Sprint("p", BackendPorts[0])), Port: &BackendPorts[0]}},
	}
	for i := range ready {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{fmt.Sprint("10.1.1.", i)}, Hostname: new(fmt.Sprint(service, "-", i)),
			Conditions: discoveryv1.EndpointConditions{Ready: &ready[i]},
		})
	}
	client := n.Cluster.Client.DiscoveryV1().EndpointSlices(n.Name)
	_, err := client.Create(t.Context(), slice, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = client.Update(t.Context(), slice, metav1.UpdateOptions{})
	}
	must(t, err)
}

// ImportFrom returns a ConfigMap that imports a Service of another site, or with a * all that match.
func ImportFrom(name string, other *Site, service string) *corev1.ConfigMap {
	return ConfigMap(name, "service", map[string]string{"peer": other.User, "peer_service": service + "." + other.Name})
}
