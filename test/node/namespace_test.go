//go:build node

package node

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// namespace is one test's part of the cluster. Its methods act as the cluster's admin.
type namespace struct {
	t    *testing.T
	name string
}

func newNamespace(t *testing.T) *namespace {
	t.Helper()
	return createNamespace(t, "test-"+strings.ToLower(rand.Text()[:6]))
}

// createNamespace makes a namespace under restricted Pod Security. It goes when the test ends.
func createNamespace(t *testing.T, name string) *namespace {
	t.Helper()
	n := &namespace{t: t, name: name}
	n.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted}}}`, name)
	n.waitFor("default", "get", "serviceaccount", "default") // pods are refused until it exists
	t.Cleanup(func() {
		if t.Failed() {
			n.logState()
		}
		n.kubectl("delete", "namespace", name, "--wait=false")
	})
	return n
}

func (n *namespace) logState() {
	for _, args := range [][]string{
		{"get", "pods,services,endpointslices,events", "--output=wide"},
		{"logs", "--selector=app.kubernetes.io/name", "--prefix", "--tail=40", "--ignore-errors"},
	} {
		output, _ := n.kubectlCommand(args...).CombinedOutput() // an error is in the output
		n.t.Logf("namespace %s:\n%s", n.name, output)
	}
}

func (n *namespace) kubectlCommand(args ...string) *exec.Cmd {
	return command(n.t, "kubectl", append([]string{"--namespace", n.name}, args...)...)
}

// kubectl fails the test unless the command succeeds, and returns its output.
func (n *namespace) kubectl(args ...string) string {
	n.t.Helper()
	return run(n.t, n.kubectlCommand(args...))
}

// waitFor repeats a kubectl command until its output contains want.
func (n *namespace) waitFor(want string, args ...string) string {
	n.t.Helper()
	return waitFor(n.t, want, func() (string, error) { return try(n.kubectlCommand(args...)) })
}

// field returns a field of an object, as in field("service/web", ".spec.clusterIP").
func (n *namespace) field(object, path string) string {
	n.t.Helper()
	return n.kubectl("get", object, "--output=jsonpath={"+path+"}")
}

// apply applies the YAML made from format and args.
func (n *namespace) apply(format string, args ...any) {
	n.t.Helper()
	cmd := n.kubectlCommand("apply", "--filename=-")
	cmd.Stdin = strings.NewReader("---\n" + fmt.Sprintf(format, args...)) // or kubectl would take a leading { for JSON
	run(n.t, cmd)
}

// postern runs a client command against the namespace's gateway.
func (n *namespace) postern(args ...string) string {
	n.t.Helper()
	return run(n.t, n.posternCommand(args...))
}

func (n *namespace) posternCommand(args ...string) *exec.Cmd {
	return command(n.t, testbed.RepoPath("bin", "postern"), append(args, "--namespace", n.name)...)
}

// deploy installs the gateway with make deploy, and waits until it is ready.
func (n *namespace) deploy(components ...string) {
	n.t.Helper()
	run(n.t, n.deployCommand(components...))
	n.waitRollout("deployment/postern")
}

func (n *namespace) deployCommand(components ...string) *exec.Cmd {
	return command(n.t, "make", "deploy", "IMAGE="+posternImage, "NAMESPACE="+n.name, "COMPONENTS="+strings.Join(components, " "))
}

func (n *namespace) waitRollout(workload string) {
	n.t.Helper()
	n.kubectl("rollout", "status", workload)
}

// restart replaces a Deployment's pods, and waits until the old ones are gone.
func (n *namespace) restart(deployment string) {
	n.t.Helper()
	old := n.pods(deployment)
	n.kubectl("rollout", "restart", "deployment/"+deployment)
	n.waitRollout("deployment/" + deployment)
	n.kubectl(append([]string{"wait", "--for=delete", "--timeout=" + patience.String()}, old...)...)
}

// pods lists the pods of an application, each as pod/NAME.
func (n *namespace) pods(application string) []string {
	n.t.Helper()
	return strings.Fields(n.kubectl("get", "pods", "--selector=app.kubernetes.io/name="+application, "--output=name"))
}

// nodePort returns where the gateway is reached on the node.
func (n *namespace) nodePort() string {
	n.t.Helper()
	return nodeIP + ":" + n.field("service/postern", ".spec.ports[0].nodePort")
}

var balancers atomic.Int32

// provideBalancer does for a Service what a cloud would, and returns the address. kube-proxy serves it.
func (n *namespace) provideBalancer(service string) string {
	n.t.Helper()
	ip := fmt.Sprintf("192.0.2.%d", balancers.Add(1))
	n.kubectl("patch", "service", service, "--subresource=status", "--patch", `{"status":{"loadBalancer":{"ingress":[{"ip":"`+ip+`"}]}}}`)
	return ip
}

// kubeconfig returns a copy of the admin's kubeconfig, for a test to edit.
func kubeconfig(t *testing.T) string {
	t.Helper()
	return testbed.TempFile(t, "kubeconfig", run(t, command(t, "kubectl", "config", "view", "--raw")))
}
