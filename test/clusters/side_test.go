package clusters

import (
	"fmt"
	"net"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/test/testbed"
)

// side is one of two clusters: postern's replicas, a client pod and a backend pod.
type side struct {
	t            *testing.T
	api          kubernetes.Interface
	ns           *testbed.Namespace
	installation *testbed.Installation
	service      *corev1.Service // the gateway's own
	node         *node

	replicas []*replica
	client   *host
	backend  *testbed.Backend
}

func newSide(t *testing.T, cluster *testbed.Cluster, node *node, components ...string) *side {
	t.Helper()
	node.join(cluster)
	s := &side{t: t, api: cluster.Client, ns: cluster.NewNamespace(t), node: node, client: node.newPod()}
	s.installation = s.ns.Install(t, components...)
	s.service = s.waitService("postern")
	server := node.newPod()
	s.backend = testbed.Serve(t, server.listen(server.ip+":7000"), testbed.Echo)
	return s
}

func (s *side) waitService(name string) *corev1.Service {
	s.t.Helper()
	return testbed.Retry(s.t, "Service "+name+" exists", func() (*corev1.Service, error) {
		return s.api.CoreV1().Services(s.ns.Name).Get(s.t.Context(), name, metav1.GetOptions{})
	})
}

// importService gives a port of the gateway a name, and returns its ClusterIP and port.
func (s *side) importService(name string, targetPort int) string {
	s.t.Helper()
	s.ns.Apply(s.t, testbed.ConfigMap("import-"+name, "service", map[string]string{
		"import_service_name": name,
		"ports":               fmt.Sprintf(`[{"name": "echo", "port": 80, "targetPort": %d}]`, targetPort),
	}))
	return hostPort(s.waitService(name).Spec.ClusterIP, 80)
}

// readiness tells, for each address in a Service's slices, whether it is ready.
func (s *side) readiness(service string) map[string]bool {
	s.t.Helper()
	list, err := s.api.DiscoveryV1().EndpointSlices(s.ns.Name).List(s.t.Context(),
		metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service})
	must(s.t, err)
	ready := map[string]bool{}
	for _, slice := range list.Items {
		for _, endpoint := range slice.Endpoints {
			ready[endpoint.Addresses[0]] = endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready
		}
	}
	return ready
}

func hostPort(ip string, port int32) string {
	return net.JoinHostPort(ip, strconv.Itoa(int(port)))
}
