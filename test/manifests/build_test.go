package manifests

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/postern-dev/postern/test/testbed"
)

func TestEveryComponentIsAdmittedAsRestricted(t *testing.T) {
	t.Parallel()
	installCRDs(t)
	for _, dir := range kustomizations(t, testbed.RepoPath("manifests", "components")) {
		if filepath.Base(dir) == "gateway-api" {
			continue // it has a Deployment, and so a test, of its own
		}
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			assertAdmitted(t, restrictedNamespace(t).Install(t, filepath.Base(dir)))
		})
	}
}

func TestEveryOverlayAndExampleIsAdmittedAsRestricted(t *testing.T) {
	t.Parallel()
	for _, dir := range append(kustomizations(t, testbed.RepoPath("manifests", "overlays")),
		kustomizations(t, testbed.RepoPath("examples"))...) {
		t.Run(strings.TrimPrefix(dir, testbed.RepoPath()+"/"), func(t *testing.T) {
			t.Parallel()
			ns := restrictedNamespace(t)
			assertAdmitted(t, ns.InstallFrom(t, ns.Overlay(t, dir)))
		})
	}
}

func TestTheBaseInstallsInAnyNamespaceWithNothingOutsideIt(t *testing.T) {
	t.Parallel()
	base := testbed.RepoPath("manifests", "base")
	if built := build(t, base); strings.Contains(built, "namespace:") || strings.Contains(built, "kind: Cluster") {
		t.Errorf("the base names a namespace, or has cluster-wide objects:\n%s", built)
	}
	for range 2 {
		installation := restrictedNamespace(t).InstallFrom(t, base)
		assertAdmitted(t, installation)
		installation.Start(t, installation.NewPod(t))
	}
}

func TestComponentsCombine(t *testing.T) {
	t.Parallel()
	ns := restrictedNamespace(t)
	installation := ns.Install(t, "load-balancer", "two-replicas", "import-anywhere")

	service, err := ns.Cluster.Client.CoreV1().Services(ns.Name).Get(t.Context(), "postern", metav1.GetOptions{})
	must(t, err)
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer || len(service.Spec.Ports) != 1 {
		t.Errorf("the Service is %+v, want a load balancer for SSH alone", service.Spec)
	}
	if replicas := *installation.Deployment.Spec.Replicas; replicas != 2 {
		t.Errorf("got %d replicas", replicas)
	}
	budget, err := ns.Cluster.Client.PolicyV1().PodDisruptionBudgets(ns.Name).Get(t.Context(), "postern", metav1.GetOptions{})
	must(t, err)
	pod := installation.NewPod(t)
	assertSelects(t, "the Service", service.Spec.Selector, pod)
	assertSelects(t, "the PodDisruptionBudget", budget.Spec.Selector.MatchLabels, pod)
	env := installation.Command(t, pod).Env
	for _, want := range []string{"POSTERN_IMPORT_NAMESPACES=*", "POSTERN_POD_NAME=" + pod.Name} {
		if !slices.Contains(env, want) {
			t.Errorf("the environment lacks %s", want)
		}
	}
}

// kustomizations returns the folders under root that kustomize can build.
func kustomizations(t *testing.T, root string) []string {
	t.Helper()
	var dirs []string
	must(t, fs.WalkDir(os.DirFS(root), ".", func(path string, _ fs.DirEntry, err error) error {
		if filepath.Base(path) == "kustomization.yaml" {
			dirs = append(dirs, filepath.Join(root, filepath.Dir(path)))
		}
		return err
	}))
	if len(dirs) == 0 {
		t.Fatalf("%s has no kustomization", root)
	}
	return dirs
}

// build uses kustomize itself, as GitOps tools do. Installing uses the older one inside kubectl.
func build(t *testing.T, dir string) string {
	t.Helper()
	process := testbed.Run(t, testbed.Command(testbed.Tool(t, "kustomize"), "build", dir))
	if process.Wait() != 0 || process.Stderr.String() != "" {
		t.Fatalf("%s does not build without complaint", dir)
	}
	return process.Stdout.String()
}

func restrictedNamespace(t *testing.T) *testbed.Namespace {
	t.Helper()
	cluster := testbed.SharedCluster(t)
	created, err := cluster.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		GenerateName: "restricted-",
		Labels:       map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}, metav1.CreateOptions{})
	must(t, err)
	return &testbed.Namespace{Name: created.Name, Cluster: cluster}
}

// assertAdmitted creates a pod, as Pod Security does not stop a Deployment.
func assertAdmitted(t *testing.T, installation *testbed.Installation) {
	t.Helper()
	ns, pod := installation.Namespace, installation.NewPod(t)
	// These two are not part of the restricted profile.
	if !*pod.Spec.Containers[0].SecurityContext.ReadOnlyRootFilesystem || *pod.Spec.EnableServiceLinks {
		t.Error("the pod has a writable root, or service links")
	}

	lax := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "lax"}, Spec: pod.Spec}
	lax.Spec.SecurityContext = nil
	_, err := ns.Cluster.Client.CoreV1().Pods(ns.Name).Create(t.Context(), lax, metav1.CreateOptions{})
	if err == nil || !strings.Contains(err.Error(), "violates PodSecurity") {
		t.Errorf("creating a pod with no security context: got %v, so the admission proves nothing", err)
	}
}

func assertSelects(t *testing.T, what string, selector labels.Set, pod *corev1.Pod) {
	t.Helper()
	if len(selector) == 0 || !selector.AsSelector().Matches(labels.Set(pod.Labels)) {
		t.Errorf("%s selects %v, and the pod has %v", what, selector, pod.Labels)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
