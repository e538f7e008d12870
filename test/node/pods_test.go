//go:build node

package node

import (
	"fmt"
	"os/exec"
	"strings"

	"github.com/postern-dev/postern/test/testbed"
)

// probeSpec is the spec of a pod, or of a pod template, that runs the probe's image. The Secret
// named tls, if there is one, is at /tls.
func probeSpec(command ...string) string {
	return fmt.Sprintf(`{
  terminationGracePeriodSeconds: 0,
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}},
  volumes: [{name: tls, secret: {secretName: tls, optional: true}}],
  containers: [{
    name: probe, image: %q, command: [%s], volumeMounts: [{name: tls, mountPath: /tls}],
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]}`, probeImage, strings.Join(command, ", "))
}

func (n *namespace) startPod(name string, command ...string) {
	n.t.Helper()
	n.apply(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s, labels: {app.kubernetes.io/name: %[1]s}}, spec: %[2]s}`,
		name, probeSpec(command...))
	n.kubectl("wait", "--for=condition=Ready", "--timeout="+patience.String(), "pod/"+name)
}

// expose makes a Service for the pod of the same name.
func (n *namespace) expose(name string, port, targetPort int) {
	n.t.Helper()
	n.apply(`{apiVersion: v1, kind: Service, metadata: {name: %[1]s},
  spec: {selector: {app.kubernetes.io/name: %[1]s}, ports: [{port: %[2]d, targetPort: %[3]d}]}}`, name, port, targetPort)
}

// startServer starts a pod and a Service that answer HTTP at port with answerOf(name).
func (n *namespace) startServer(name string, port int) {
	n.t.Helper()
	n.expose(name, port, 8080)
	n.startPod(name, "probe", "serve")
}

// answerOf is what the probe in a pod answers to every request.
func answerOf(pod string) string { return fmt.Sprintf(`{"pod":%q}`, pod) }

// client is a pod that makes requests, with the cluster's DNS and its namespace's search list.
type client struct{ ns *namespace }

func (n *namespace) startClient() client {
	n.t.Helper()
	n.startPod("client", "sleep", "1h")
	return client{n}
}

// probe returns a command that runs the probe in the pod.
func (c client) probe(args ...string) *exec.Cmd {
	return c.ns.kubectlCommand(append([]string{"exec", "client", "--", "probe"}, args...)...)
}

// startProbe runs the probe with no timeout, as it may outlast several waits.
func (c client) startProbe(args ...string) *testbed.Process {
	c.ns.t.Helper()
	line := c.probe(args...).Args
	return testbed.Start(c.ns.t, testbed.Command(line[0], line[1:]...))
}

// hold opens a connection to the named pod at host:port. The process prints "ended" and exits when the connection ends.
func (c client) hold(addr, pod string) *testbed.Process {
	c.ns.t.Helper()
	stream := c.startProbe("hold", addr)
	stream.Stdout.WaitFor(answerOf(pod))
	return stream
}

// waitNoName waits until the cluster's DNS says that a name that ends in .svc does not exist.
func (c client) waitNoName(name string) {
	c.ns.t.Helper()
	waitFor(c.ns.t, "no such host", func() (string, error) {
		output, _ := c.probe("lookup", name+"."+c.ns.cluster.domain+".").CombinedOutput() // it is meant to fail
		return string(output), nil
	})
}

// waitAnswer waits until url leads to the named pod.
func (c client) waitAnswer(url, pod string) {
	c.ns.t.Helper()
	waitFor(c.ns.t, answerOf(pod), func() (string, error) { return try(c.probe("get", url)) })
}

// traffic is a steady flow of new connections from a pod.
type traffic struct {
	ns      *namespace
	url     string
	results *testbed.Output
}

func (c client) startTraffic(url string) traffic {
	c.ns.t.Helper()
	return traffic{c.ns, url, c.startProbe("traffic", url).Stdout}
}

// assertNoneFailed first lets more connections finish than can be made while kube-proxy lags behind a slice.
func (tr traffic) assertNoneFailed(when string) {
	t := tr.ns.t
	t.Helper()
	const round = 50
	goal := len(tr.results.Lines()) + round
	testbed.Within(t, patience, "further connections have finished", func() bool { return len(tr.results.Lines()) >= goal })
	if failures := tr.results.Lines("failed"); len(failures) > 0 {
		t.Fatalf("%d connections to %s failed %s. The first %s", len(failures), tr.url, when, failures[0])
	}
	t.Logf("%s: none of %d connections to %s has failed", when, goal, tr.url)
}
