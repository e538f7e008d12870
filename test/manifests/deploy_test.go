package manifests

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// The steps are those of docs/install.md. No other test may use the namespace postern.
func TestMakeDeployAndImportRightsWorkAsDocumented(t *testing.T) {
	t.Parallel()
	const image = "registry.example:5000/team/postern:v1"
	cluster := testbed.SharedCluster(t)
	home, shop := &testbed.Namespace{Name: "postern", Cluster: cluster}, restrictedNamespace(t)

	testbed.MustRun(t, makeCommand(t, "deploy", "IMAGE="+image, "COMPONENTS=node-port two-replicas"))
	testbed.MustRun(t, cluster.Admin.Kubectl(t, "apply", "-n", shop.Name, "-k", testbed.RepoPath("manifests", "import-rights")))
	testbed.MustRun(t, cluster.Admin.Kubectl(t, "-n", home.Name, "set", "env", "deployment/postern", "POSTERN_IMPORT_NAMESPACES="+shop.Name))

	deployment, err := cluster.Client.AppsV1().Deployments(home.Name).Get(t.Context(), "postern", metav1.GetOptions{})
	must(t, err)
	if got := deployment.Spec.Template.Spec.Containers[0].Image; got != image || *deployment.Spec.Replicas != 2 {
		t.Errorf("deployed %d of %s, want 2 of %s", *deployment.Spec.Replicas, got, image)
	}
	installation := &testbed.Installation{Namespace: home, Deployment: deployment, Account: home.ServiceAccount(t, "postern")}
	installation.Start(t, installation.NewPod(t))
	assertImports(t, home, shop)
}

func TestMakeAsksForAnImageRatherThanGuessARegistry(t *testing.T) {
	t.Parallel()
	for _, target := range []string{"image", "deploy"} {
		process := testbed.Run(t, makeCommand(t, "--dry-run", target, "IMAGE="))
		if process.Wait() == 0 || !process.Stderr.Contains("Set IMAGE") {
			t.Errorf("make %s did not ask for IMAGE", target)
		}
	}
}

// makeCommand runs make against the shared cluster, and no other.
func makeCommand(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := testbed.Command(testbed.Program(t, "make"), args...)
	cmd.Dir = testbed.RepoPath()
	cmd.Env = append(os.Environ(),
		"NAMESPACE=postern",
		"KUBECONFIG="+testbed.SharedCluster(t).Admin.Kubeconfig(t),
		"KUBECACHEDIR="+t.TempDir(),
		"PATH="+filepath.Dir(testbed.Tool(t, "kubectl"))+":"+os.Getenv("PATH"))
	return cmd
}
