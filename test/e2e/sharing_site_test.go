package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// A sharingSite is a testbed.Site whose Services a test makes and looks at. They are in the gateway's own namespace.
type sharingSite struct {
	*testbed.Site
	objects importNamespace
	t       *testing.T
}

func newSharingSite(t *testing.T, user string) *sharingSite {
	t.Helper()
	site := testbed.NewSite(t, testbed.SharedCluster(t), user)
	return &sharingSite{site, importNamespace{t, site.Namespace}, t}
}

// newSharingPair starts no replica. east offers west its Services with the label shared, and west imports them all.
func newSharingPair(t *testing.T, exporterDials bool) (east, west *sharingSite) {
	t.Helper()
	east, west = newSharingSite(t, "east"), newSharingSite(t, "west")
	east.Domain = "east.example"
	if exporterDials {
		east.Dials(west.Site)
	} else {
		west.Dials(east.Site)
	}
	east.offerTo(west)
	west.Apply(t, testbed.ImportFrom("from-east", east.Site, "*"))
	return east, west
}

func whicheverDials(t *testing.T, test func(t *testing.T, east, west *sharingSite)) {
	t.Parallel()
	for name, exporterDials := range map[string]bool{"the importer dials": false, "the exporter dials": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			east, west := newSharingPair(t, exporterDials)
			test(t, east, west)
		})
	}
}

var shared = map[string]string{"shared": "yes"}

func (s *sharingSite) offerTo(other *sharingSite) {
	s.Apply(s.t, testbed.Allows("for-"+other.User, "%s: {services: [{namespace: %s, selector: shared=yes}]}", other.User, s.Name))
}

// create returns the address at which the Service's first port answers.
func (s *sharingSite) create(service *corev1.Service) (backend string) {
	s.t.Helper()
	created, err := s.objects.services().Create(s.t.Context(), service, metav1.CreateOptions{})
	must(s.t, err)
	return fmt.Sprint(created.Spec.ClusterIP, ":", created.Spec.Ports[0].Port)
}

func (s *sharingSite) edit(name string, change func(*corev1.Service)) {
	s.t.Helper()
	service := s.objects.service(name)
	change(service)
	_, err := s.objects.services().Update(s.t.Context(), service, metav1.UpdateOptions{})
	must(s.t, err)
}

// endpoints returns the replicas that kube-proxy would send a port of a Service to, and the port there.
func (s *sharingSite) endpoints(name string, port int32, among []*testbed.SiteReplica) (ready []*testbed.SiteReplica, targetPort int32) {
	for _, route := range s.objects.routes(name) {
		from, to, _ := strings.Cut(route, " -> ")
		ip, target, _ := strings.Cut(to, ":")
		i := slices.IndexFunc(among, func(r *testbed.SiteReplica) bool { return r.IP == ip })
		if number, err := strconv.ParseInt(target, 10, 32); strings.HasSuffix(from, fmt.Sprint(":", port)) && i >= 0 && err == nil {
			ready, targetPort = append(ready, among[i]), int32(number)
		}
	}
	return ready, targetPort
}

// reach waits until a port of a Service answers at every ready endpoint. It fails at once if another backend answers.
func (s *sharingSite) reach(name string, port int32, backend string) *testbed.Stream {
	s.t.Helper()
	return testbed.Retry(s.t, fmt.Sprintf("%s:%d leads to %s", name, port, backend), func() (stream *testbed.Stream, err error) {
		ready, targetPort := s.endpoints(name, port, s.Replicas())
		for _, replica := range ready {
			var answered string
			if stream, answered, err = replica.Open(s.t, targetPort); err != nil {
				return nil, err
			} else if answered != backend {
				s.t.Fatalf("%s:%d leads to %s, want %s", name, port, answered, backend)
			}
		}
		if ready == nil {
			return nil, errors.New("it has no ready endpoint")
		}
		return stream, nil
	})
}

func (s *sharingSite) targetPort(name string) int32 {
	return s.objects.service(name).Spec.Ports[0].TargetPort.IntVal
}

// settle waits until the importer has acted on all that the exporter has offered so far.
func settle(exporter, importer *sharingSite) {
	exporter.t.Helper()
	name := "marker" + testbed.Port(testbed.FreeAddr(exporter.t))
	importer.reach(name, 7000, exporter.create(testbed.PodService(name, shared, 7000)))
}

// waitReported waits until a replica's report has all of the texts.
func (s *sharingSite) waitReported(parts ...string) {
	s.t.Helper()
	testbed.Eventually(s.t, fmt.Sprintf("a report has %q", parts), func() bool {
		leases, err := s.Cluster.Client.CoordinationV1().Leases(s.Name).List(s.t.Context(), metav1.ListOptions{})
		must(s.t, err)
		for _, lease := range leases.Items {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(lease.Annotations["postern.dev/report"], part) }) {
				return true
			}
		}
		return false
	})
}
