package compat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/postern-dev/postern/test/testbed"
)

// A site is a namespace of the shared cluster with one version's manifests.
type site struct {
	*testbed.Namespace

	t            *testing.T
	installation *testbed.Installation
	kubeconfig   string // the admin's, with this namespace as its default
}

// A replica is a running pod of a site.
type replica struct {
	*testbed.Gateway

	pod *corev1.Pod
}

func newSite(t *testing.T, v version, components ...string) *site {
	t.Helper()
	s := &site{t: t, Namespace: testbed.SharedCluster(t).NewNamespace(t)}
	admin := s.Cluster.Admin
	admin.Namespace = s.Name
	s.kubeconfig = admin.Kubeconfig(t)
	s.install(v, components...)
	return s
}

// install applies a version's own manifests over whatever is there. Later pods run its binary.
func (s *site) install(v version, components ...string) {
	s.t.Helper()
	dir := s.t.TempDir()
	must(s.t, os.CopyFS(dir, os.DirFS(filepath.Join(v.source, "manifests"))))
	kustomization := "resources: [base]\ncomponents:\n"
	for _, component := range components {
		kustomization += "- components/" + component + "\n"
	}
	must(s.t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(kustomization), 0o600))
	s.installation = s.InstallFrom(s.t, s.Overlay(s.t, dir))
	s.installation.Binary = v.binary
}

// start runs a pod that has no address, so that every address of an import counts as ready.
func (s *site) start(args ...string) replica {
	s.t.Helper()
	return s.startPod(s.installation.NewPod(s.t), args...)
}

// startPod waits until the replica is ready and has reported its keys.
func (s *site) startPod(pod *corev1.Pod, args ...string) replica {
	s.t.Helper()
	gateway := s.installation.Start(s.t, pod, append([]string{"--shutdown-delay", "0s"}, args...)...)
	testbed.Eventually(s.t, "the replica reports its keys", func() bool {
		lease, err := s.Cluster.Client.CoordinationV1().Leases(s.Name).Get(s.t.Context(), "postern-replica-"+pod.Name, metav1.GetOptions{})
		return err == nil && strings.Contains(lease.Annotations["postern.dev/report"], "ssh-ed25519")
	})
	return replica{gateway, pod}
}

// stop ends a replica cleanly, so that the next one need not wait for its Lease to run out.
func (s *site) stop(r replica) {
	s.t.Helper()
	r.Signal(syscall.SIGTERM)
	s.waitStopped(r)
}

func (s *site) waitStopped(r replica) {
	s.t.Helper()
	if status := r.Wait(); status != 0 {
		s.t.Fatalf("replica %s exited with %d", r.pod.Name, status)
	}
	must(s.t, s.Cluster.Client.CoreV1().Pods(s.Name).Delete(s.t.Context(), r.pod.Name, *metav1.NewDeleteOptions(0)))
}

func (r replica) waitLeading(t *testing.T) {
	t.Helper()
	testbed.Eventually(t, "the replica leads", func() bool { return r.Metric("postern_leader") == 1 })
}

// command returns one of a version's commands, aimed at the site.
func (s *site) command(v version, args ...string) *exec.Cmd {
	s.t.Helper()
	cmd := v.command(s.t, args...)
	cmd.Env = append(cmd.Env, "KUBECONFIG="+s.kubeconfig)
	return cmd
}

// run expects a command to succeed, and returns its standard output.
func (s *site) run(v version, args ...string) string {
	s.t.Helper()
	return testbed.MustRun(s.t, s.command(v, args...))
}

// expect runs a command whose standard output must contain text.
func (s *site) expect(text string, v version, args ...string) {
	s.t.Helper()
	if output := s.run(v, args...); !strings.Contains(output, text) {
		s.t.Errorf("the %s postern %s does not print %q:\n%s", v.name, strings.Join(args, " "), text, output)
	}
}

func (s *site) kubectl(args ...string) string {
	s.t.Helper()
	return testbed.MustRun(s.t, s.Cluster.Admin.Kubectl(s.t, append([]string{"--namespace", s.Name}, args...)...))
}

// linkFrom gives east a Service db that leads to an echo server. It returns the arguments of the postern link that
// imports db here, and the address at which the import will then be served.
func (s *site) linkFrom(east *site, eastAddr string) (args []string, imported string) {
	s.t.Helper()
	kubeconfig, err := clientcmd.LoadFromFile(s.kubeconfig)
	must(s.t, err)
	for name, namespace := range map[string]string{"east": east.Name, "west": s.Name} {
		kubeconfig.Contexts[name] = kubeconfig.Contexts[kubeconfig.CurrentContext].DeepCopy()
		kubeconfig.Contexts[name].Namespace = namespace
	}
	must(s.t, clientcmd.WriteToFile(*kubeconfig, s.kubeconfig))

	east.kubectl("create", "service", "clusterip", "db", "--tcp", testbed.Port(testbed.StartBackend(s.t).Addr))
	imported = testbed.FreeAddr(s.t)
	const format = "link db --from east --to west --host 127.0.0.1 --first-port %s --from-address %s"
	return strings.Fields(fmt.Sprintf(format, testbed.Port(imported), eastAddr)), imported
}

func publicKeyFile(t *testing.T, key testbed.Key) string {
	t.Helper()
	return testbed.TempFile(t, "key.pub", key.Line+"\n")
}

// waitEchoes returns a stream that has echoed. A rule's port accepts before its link is up, so it may take several.
func waitEchoes(t *testing.T, addr string) *testbed.Stream {
	t.Helper()
	return testbed.Retry(t, addr+" echoes", func() (*testbed.Stream, error) {
		stream := testbed.Dial(t, addr)
		return stream, stream.Echo()
	})
}

// reach logs in and opens a stream at the first attempt, which shows that --wait waited long enough.
func reach(t *testing.T, r replica, user string, key testbed.Key, target string) *testbed.Stream {
	t.Helper()
	client, err := r.TryLogin(user, key)
	must(t, err)
	stream, err := client.TryOpen(target)
	must(t, err)
	stream.AssertAlive()
	return stream
}
