package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	gatewayclient "sigs.k8s.io/gateway-api/pkg/client/clientset/versioned/typed/apis/v1"
)

// GatewayAPI is the component gateway-api, with permission to read Secrets. Its class has the name of its namespace, and takes its
// parameters from the ConfigMap "class".
type GatewayAPI struct {
	*Installation
	// Client acts as the admin.
	Client gatewayclient.GatewayV1Interface
}

var (
	installing sync.Mutex // guards hasCRDs, and the component's one GatewayClass
	hasCRDs    = map[*Cluster]bool{}
)

// InstallGatewayAPI also gives the cluster the CRDs of the gateway-api module.
func (n *Namespace) InstallGatewayAPI(t testing.TB) *GatewayAPI {
	t.Helper()
	Program(t, "haproxy")
	admin := n.Cluster.Admin
	client, err := gatewayclient.NewForConfig(&rest.Config{
		Host: "https://" + admin.Addr, BearerToken: admin.token, TLSClientConfig: rest.TLSClientConfig{CAData: admin.ca}, QPS: -1,
	})
	must(t, err)
	g, dir := &GatewayAPI{Client: client}, t.TempDir()
	const parameters = "configMapGenerator: [{name: class, literals: [service_type=ClusterIP], options: {disableNameSuffixHash: true}}]"
	must(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(parameters), 0o600))

	installing.Lock()
	defer installing.Unlock()
	if !hasCRDs[n.Cluster] {
		g.installCRDs(t, n.Cluster)
		hasCRDs[n.Cluster] = true
	}
	MustRun(t, admin.Kubectl(t, "apply", "--kustomize", n.Overlay(t, dir, "gateway-api")))
	deployment, err := n.Cluster.Client.AppsV1().Deployments(n.Name).Get(t.Context(), "postern-gateway-api", metav1.GetOptions{})
	must(t, err)
	g.Installation = &Installation{
		Namespace: n, Deployment: deployment, Account: n.ServiceAccount(t, deployment.Spec.Template.Spec.ServiceAccountName),
	}
	g.Apply(t, "RoleBinding", "secrets", "roleRef: {kind: Role, name: %[1]s-secrets}, subjects: [{kind: ServiceAccount, name: %[1]s}]",
		g.Deployment.Name)
	g.Apply(t, "GatewayClass", n.Name,
		`spec: {controllerName: postern.dev/%[1]s, parametersRef: {group: "", kind: ConfigMap, name: class, namespace: %[1]s}}`, n.Name)
	Eventually(t, "Secrets may be read", func() bool {
		return g.Account.Can(t, authorizationv1.ResourceAttributes{Namespace: n.Name, Resource: "secrets", Verb: "list"})
	})
	return g
}

func (g *GatewayAPI) installCRDs(t testing.TB, cluster *Cluster) {
	list := Command("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api")
	list.Dir = RepoPath()
	dir := filepath.Join(strings.TrimSpace(MustRun(t, list)), "config", "crd", "standard")
	for _, resource := range []string{"gatewayclasses", "gateways", "httproutes", "tcproutes", "referencegrants"} {
		crd := ReadFile(t, filepath.Join(dir, "gateway.networking.k8s.io_"+resource+".yaml"))
		must(t, cluster.apply(t.Context(), "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+resource+".gateway.networking.k8s.io", crd))
		Eventually(t, resource+" are served", func() bool {
			return g.Client.RESTClient().Get().Resource(resource).Do(t.Context()).Error() == nil
		})
	}
}

func (c *Cluster) apply(ctx context.Context, url, object string) error {
	return c.Client.Discovery().RESTClient().Patch(types.ApplyPatchType).AbsPath(url).
		Param("fieldManager", "test").Param("force", "true").Body([]byte(object)).Do(ctx).Error()
}

// Apply creates or changes an object. The text is its fields beside metadata, in YAML's flow style.
// An EndpointSlice belongs to the Service of its name.
func (g *GatewayAPI) Apply(t testing.TB, kind, name, format string, args ...any) {
	t.Helper()
	must(t, g.TryApply(t.Context(), kind, name, format, args...))
}

// TryApply is Apply for other goroutines than the test's.
func (g *GatewayAPI) TryApply(ctx context.Context, kind, name, format string, args ...any) error {
	root, version := "/apis", "gateway.networking.k8s.io/v1"
	scope, resource, labels := "namespaces/"+g.Namespace.Name, strings.ToLower(kind)+"s", ""
	switch kind {
	case "Service", "Secret", "ConfigMap":
		root, version = "/api", "v1"
	case "EndpointSlice":
		version, labels = "discovery.k8s.io/v1", "kubernetes.io/service-name: "+name
	case "RoleBinding":
		version = "rbac.authorization.k8s.io/v1"
	case "GatewayClass":
		scope, resource = "", "gatewayclasses"
	}
	return g.Namespace.Cluster.apply(ctx, path.Join(root, version, scope, resource, name),
		fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, labels: {%s}}, %s}", version, kind, name, labels,
			fmt.Sprintf(format, args...)))
}

// SetListeners applies the Gateway "main".
func (g *GatewayAPI) SetListeners(t testing.TB, listeners ...string) {
	t.Helper()
	g.Apply(t, "Gateway", "main", "spec: {gatewayClassName: %s, listeners: [%s]}", g.Namespace.Name, strings.Join(listeners, ","))
}

// SetRoute applies an HTTPRoute of that Gateway, for the host NAME.test.
func (g *GatewayAPI) SetRoute(ctx context.Context, name, rules string) error {
	return g.TryApply(ctx, "HTTPRoute", name, "spec: {parentRefs: [{name: main}], hostnames: [%s.test], rules: [%s]}", name, rules)
}

// AddBackend applies a Service whose port 80 leads to an address of an Island.
func (g *GatewayAPI) AddBackend(ctx context.Context, name, ip string) error {
	if err := g.TryApply(ctx, "Service", name, "spec: {clusterIP: None, ports: [{port: 80}]}"); err != nil {
		return err
	}
	return g.MoveBackend(ctx, name, ip)
}

// MoveBackend changes that address.
func (g *GatewayAPI) MoveBackend(ctx context.Context, name, ip string) error {
	return g.TryApply(ctx, "EndpointSlice", name, "addressType: IPv4, ports: [{port: %d}], endpoints: [{addresses: [%s]}]", WebPort, ip)
}

// TargetPort waits until the Gateway's Service maps a port, and returns the one of the pods.
func (g *GatewayAPI) TargetPort(t testing.TB, port int32) int32 {
	t.Helper()
	return Retry(t, "the Gateway has its Service", func() (int32, error) {
		service, err := g.Namespace.Cluster.Client.CoreV1().Services(g.Namespace.Name).Get(t.Context(), "gateway-main", metav1.GetOptions{})
		if err != nil {
			return 0, err
		}
		for _, p := range service.Spec.Ports {
			if p.Port == port {
				return p.TargetPort.IntVal, nil
			}
		}
		return 0, fmt.Errorf("it lacks port %d", port)
	})
}

// PodCommand is Command for a new pod of this class.
func (g *GatewayAPI) PodCommand(t testing.TB, account Account, args ...string) *exec.Cmd {
	t.Helper()
	installation := *g.Installation
	installation.Account = account
	args = append([]string{"--controller-name", "postern.dev/" + g.Namespace.Name, "--run-dir", SocketDir(t)}, args...)
	return installation.Command(t, installation.NewPod(t), args...)
}

// StartOn runs a replica on an island, and waits until it is ready.
func (g *GatewayAPI) StartOn(t testing.TB, island *Island, account Account, args ...string) *Process {
	t.Helper()
	cmd := g.PodCommand(t, account.Via(RelayFrom(t, island.Listen(t, "127.0.0.1:0"), account.Addr)), args...)
	process := island.Start(t, cmd)
	Eventually(t, "the replica is ready", func() bool { return strings.HasPrefix(Fetch(island.Client, "http://pod:8080/readyz"), "ok") })
	return process
}
