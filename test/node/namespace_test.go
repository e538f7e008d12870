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
	t       *testing.T
	cluster cluster
	name    string
}

// in returns the same namespace for a subtest.
func (n *namespace) in(t *testing.T) *namespace { return &namespace{t, n.cluster, n.name} }

func newNamespace(t *testing.T) *namespace {
	t.Helper()
	return firstCluster.createNamespace(t, "test-"+strings.ToLower(rand.Text()[:6]))
}

// createNamespace makes a namespace under restricted Pod Security. It goes when the test ends.
func (c cluster) createNamespace(t *testing.T, name string) *namespace {
	t.Helper()
	n := &namespace{t: t, cluster: c, name: name}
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
	return n.cluster.command(n.t, "kubectl", append([]string{"--namespace", n.name}, args...)...)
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

// watchVersions returns a check that the objects that kubectl get finds with args are still the same, and that none was written.
func (n *namespace) watchVersions(args ...string) (assertUntouched func()) {
	n.t.Helper()
	versions := func() string {
		return n.kubectl(append([]string{"get", "--output=custom-columns=:.metadata.name,:.metadata.resourceVersion"}, args...)...)
	}
	before := versions()
	if strings.TrimSpace(before) == "" {
		n.t.Fatalf("kubectl get %s finds nothing in %s", args, n.name)
	}
	return func() {
		n.t.Helper()
		if after := versions(); after != before {
			n.t.Errorf("%s changed in %s. The names and versions were:%s\nThey are now:%s", args, n.name, before, after)
		}
	}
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
	return n.cluster.command(n.t, testbed.RepoPath("bin", "postern"), append(args, "--namespace", n.name)...)
}

// deploy installs the gateway with make deploy, and waits until it is ready.
func (n *namespace) deploy(components ...string) {
	n.t.Helper()
	run(n.t, n.deployCommand(components...))
	n.waitRollout("deployment/postern")
}

func (n *namespace) deployCommand(components ...string) *exec.Cmd {
	return n.cluster.command(n.t, "make", "deploy", "IMAGE="+posternImage, "NAMESPACE="+n.name, "COMPONENTS="+strings.Join(components, " "))
}

// giveRights applies a folder of manifests/ that gives a gateway rights in this namespace.
func (n *namespace) giveRights(folder string, gateway *namespace) {
	n.t.Helper()
	rights := n.kubectl("kustomize", "manifests/"+folder)
	n.apply("%s", strings.Replace(rights, "namespace: postern", "namespace: "+gateway.name, 1))
}

// setEnv sets variables of the gateway, and waits until its old pods are gone.
func (n *namespace) setEnv(variables ...string) {
	n.t.Helper()
	n.replacePods("postern", append([]string{"set", "env", "deployment/postern"}, variables...)...)
}

func (n *namespace) waitRollout(workload string) {
	n.t.Helper()
	n.kubectl("rollout", "status", workload)
}

// restart replaces a Deployment's pods, and waits until the old ones are gone.
func (n *namespace) restart(deployment string) {
	n.t.Helper()
	n.replacePods(deployment, "rollout", "restart", "deployment/"+deployment)
}

func (n *namespace) replacePods(deployment string, kubectlArgs ...string) {
	n.t.Helper()
	old := n.pods(deployment)
	n.kubectl(kubectlArgs...)
	n.waitRollout("deployment/" + deployment)
	n.kubectl(append([]string{"wait", "--for=delete", "--timeout=" + patience.String()}, old...)...)
}

// waitReplicas waits until a Deployment has rolled out, and only that many of its pods are left.
func (n *namespace) waitReplicas(deployment string, want int) {
	n.t.Helper()
	n.waitRollout("deployment/" + deployment)
	waitFor(n.t, "true", func() (string, error) { return fmt.Sprint(len(n.pods(deployment)) == want), nil })
}

// pods lists the pods of an application, each as pod/NAME.
func (n *namespace) pods(application string) []string {
	n.t.Helper()
	return strings.Fields(n.kubectl("get", "pods", "--selector=app.kubernetes.io/name="+application, "--output=name"))
}

// nodePort returns where the gateway is reached on the node.
func (n *namespace) nodePort() string {
	n.t.Helper()
	return n.cluster.nodeIP + ":" + n.field("service/postern", ".spec.ports[0].nodePort")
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
