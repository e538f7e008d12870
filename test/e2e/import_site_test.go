package e2e

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	typeddiscoveryv1 "k8s.io/client-go/kubernetes/typed/discovery/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// podIP is the gateway's address in its Service's slices. Nothing dials it.
const podIP = "192.0.2.1"

// importSite is the shipped manifests in a namespace of the shared cluster, with one replica. Its pod
// has no --pod-ip, so every address counts as ready.
type importSite struct {
	importNamespace

	installation *testbed.Installation
	log          *testbed.WriteLog
	gateway      *testbed.Gateway // set by start
	markers      int
}

func newImportSite(t *testing.T) *importSite {
	t.Helper()
	return importSiteOf(t, testbed.SharedCluster(t).NewNamespace(t).Install(t))
}

func importSiteOf(t *testing.T, installation *testbed.Installation) *importSite {
	t.Helper()
	s := &importSite{importNamespace: importNamespace{t, installation.Namespace}, installation: installation}
	s.log = testbed.StartWriteLog(t, installation.Account)
	installation.Account = s.log.Account
	s.Publish(t, "postern", podIP)
	return s
}

// startImportSite starts a gateway that has imported postgres, from the ConfigMap db.
func startImportSite(t *testing.T) *importSite {
	t.Helper()
	s := newImportSite(t)
	s.Apply(t, postgresImport())
	s.start()
	s.waitImported("postgres", postgresRoute)
	return s
}

func postgresImport() *corev1.ConfigMap {
	return testbed.Import("db", "postgres", testbed.ImportPort("pg", 5432, 10001))
}

// postgresRoute is what postgresImport leads to.
const postgresRoute = "pg:5432 -> " + podIP + ":10001"

// start runs the gateway in a new pod.
func (s *importSite) start(args ...string) {
	s.t.Helper()
	s.gateway = s.installation.Start(s.t, s.installation.NewPod(s.t), append([]string{"--shutdown-delay", "0s"}, args...)...)
}

// stop ends the gateway cleanly, so that the next one need not wait for its Lease to run out.
func (s *importSite) stop() {
	s.t.Helper()
	s.gateway.Signal(syscall.SIGTERM)
	if code := s.gateway.Wait(); code != 0 {
		s.t.Fatalf("the gateway exited with %d", code)
	}
}

// settle waits until the gateway has acted on every edit so far, by adding an import and removing it.
func (s *importSite) settle() {
	s.t.Helper()
	s.markers++
	name := fmt.Sprintf("marker%d", s.markers)
	marker := testbed.Import(name, name, testbed.ImportPort("", 1, 1))
	s.Apply(s.t, marker)
	s.waitImported(name, ":1 -> "+podIP+":1")
	s.Delete(s.t, name)
	s.waitGone(name)
}

// importWrites returns the gateway's writes so far to Services and slices.
func (s *importSite) importWrites() []string { return s.log.Writes("services", "endpointslices") }

// mayImportInto applies manifests/import-rights to a namespace, for this site's gateway.
func (s *importSite) mayImportInto(other importNamespace) {
	s.t.Helper()
	testbed.MustRun(s.t, s.Cluster.Admin.Kubectl(s.t, "apply", "--namespace", other.Name, "--kustomize",
		testbed.RepoPath("manifests", "import-rights")))
	bindings := s.Cluster.Client.RbacV1().RoleBindings(other.Name)
	binding, err := bindings.Get(s.t.Context(), "postern-imports", metav1.GetOptions{})
	must(s.t, err)
	binding.Subjects = []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: s.Name, Name: "postern"}}
	_, err = bindings.Update(s.t.Context(), binding, metav1.UpdateOptions{})
	must(s.t, err)
	testbed.Eventually(s.t, "the Role has taken effect", func() bool {
		return s.installation.Account.Can(s.t, authorizationv1.ResourceAttributes{Namespace: other.Name, Resource: "services", Verb: "create"})
	})
}

// importNamespace is a namespace in which a test looks at Services.
type importNamespace struct {
	t *testing.T
	*testbed.Namespace
}

func newImportNamespace(t *testing.T) importNamespace {
	t.Helper()
	return importNamespace{t, testbed.SharedCluster(t).NewNamespace(t)}
}

// into directs an import to this namespace.
func (n importNamespace) into(cm *corev1.ConfigMap) *corev1.ConfigMap {
	cm.Data["import_service_namespace"] = n.Name
	return cm
}

func (n importNamespace) services() typedcorev1.ServiceInterface {
	return n.Cluster.Client.CoreV1().Services(n.Name)
}

func (n importNamespace) slices() typeddiscoveryv1.EndpointSliceInterface {
	return n.Cluster.Client.DiscoveryV1().EndpointSlices(n.Name)
}

// service returns nil if there is none of that name.
func (n importNamespace) service(name string) *corev1.Service {
	n.t.Helper()
	service, err := n.services().Get(n.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(n.t, err)
	return service
}

// createService makes a Service as someone other than postern would.
func (n importNamespace) createService(name string, labels map[string]string, port corev1.ServicePort) *corev1.Service {
	n.t.Helper()
	service, err := n.services().Create(n.t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{port}},
	}, metav1.CreateOptions{})
	must(n.t, err)
	return service
}

func (n importNamespace) slicesOf(service string) []discoveryv1.EndpointSlice {
	n.t.Helper()
	list, err := n.slices().List(n.t.Context(), metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service})
	must(n.t, err)
	return list.Items
}

// routes joins a Service with its slices by the names of their ports, as kube-proxy does. Each route
// is "NAME:PORT -> IP:PORT", or "NAME:PORT" for a port with no ready endpoint.
func (n importNamespace) routes(name string) []string {
	n.t.Helper()
	service, endpointSlices := n.service(name), n.slicesOf(name)
	if service == nil {
		return nil
	}
	var routes []string
	for _, port := range service.Spec.Ports {
		from, targets := fmt.Sprintf("%s:%d", port.Name, port.Port), readyTargets(endpointSlices, port)
		if len(targets) == 0 {
			routes = append(routes, from)
		}
		for _, target := range targets {
			routes = append(routes, from+" -> "+target)
		}
	}
	slices.Sort(routes)
	return routes
}

func readyTargets(endpointSlices []discoveryv1.EndpointSlice, of corev1.ServicePort) (targets []string) {
	for _, slice := range endpointSlices {
		format := "%s:%d"
		if slice.AddressType == discoveryv1.AddressTypeIPv6 {
			format = "[%s]:%d"
		}
		for _, port := range slice.Ports {
			for _, endpoint := range slice.Endpoints {
				if ready := endpoint.Conditions.Ready; *port.Name == of.Name && *port.Protocol == of.Protocol && (ready == nil || *ready) {
					targets = append(targets, fmt.Sprintf(format, endpoint.Addresses[0], *port.Port))
				}
			}
		}
	}
	return targets
}

// waitImported waits until a Service has exactly these routes, and returns it.
func (n importNamespace) waitImported(name string, want ...string) *corev1.Service {
	n.t.Helper()
	slices.Sort(want)
	return testbed.Retry(n.t, fmt.Sprintf("Service %s has the routes %q", name, want), func() (*corev1.Service, error) {
		if got := n.routes(name); !slices.Equal(got, want) {
			return nil, fmt.Errorf("it has %q", got)
		}
		return n.service(name), nil
	})
}

// waitGone waits for a Service and its slices to be deleted. This cluster collects no garbage.
func (n importNamespace) waitGone(name string) {
	n.t.Helper()
	testbed.Eventually(n.t, "Service "+name+" and its slices are gone", func() bool {
		return n.service(name) == nil && len(n.slicesOf(name)) == 0
	})
}

// assertUntouched fails the test if the Service was written since was was read, or has other routes.
func (n importNamespace) assertUntouched(was *corev1.Service, routes ...string) {
	n.t.Helper()
	if now := n.service(was.Name); now == nil || now.ResourceVersion != was.ResourceVersion {
		n.t.Errorf("Service %s was\n%v\nand is now\n%v", was.Name, was, now)
	}
	if got := n.routes(was.Name); !slices.Equal(got, routes) {
		n.t.Errorf("Service %s has the routes %q, want %q", was.Name, got, routes)
	}
}

// assertSameService fails the test if the Service was made anew, which would change its ClusterIP.
func assertSameService(t *testing.T, was, now *corev1.Service) {
	t.Helper()
	if now.UID != was.UID || now.Spec.ClusterIP != was.Spec.ClusterIP {
		t.Errorf("Service %s was %s at %s, and is now %s at %s", was.Name, was.UID, was.Spec.ClusterIP, now.UID, now.Spec.ClusterIP)
	}
}
