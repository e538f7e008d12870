package clusters

import (
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/postern-dev/postern/test/testbed"
)

func TestNetworkPoliciesBlockRealPacketsButNotTheGatewaysOwnPorts(t *testing.T) {
	t.Parallel()
	node, _ := newNodes(t)
	s := newSide(t, testbed.SharedCluster(t), node, "network-policies")
	gateway, db := s.addReplica(), s.backend.Addr
	dbClient, importClient, unlabelled := node.newPod(), node.newPod(), s.client
	s.register(gateway.ip, gateway.pod.Labels)
	s.register(netip.MustParseAddrPort(db).Addr().String(), labels.Set{"app": "db"})
	s.register(dbClient.ip, labels.Set{"to.postern.dev/db": "allowed"})
	s.register(importClient.ip, labels.Set{"to.postern.dev/orders": "allowed"})
	s.register(unlabelled.ip, nil)
	node.enforcePolicies(s.ns.Cluster)
	key := testbed.NewKey(t)
	s.ns.Apply(t, testbed.Rules("orders", `[{bind: [":10001"], proxy: [%q]}]`, db),
		testbed.Authorized("alice-keys", "alice", key.Line), testbed.Allows("alice", `alice: {listen: [":9000"]}`))
	unlabelled.waitOpen(db)
	unlabelled.waitOpen(hostPort(gateway.ip, 10001))

	orders := s.importService("orders", 10001)
	_, err := s.api.CoreV1().Services(s.ns.Name).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "db", Annotations: map[string]string{"postern.dev/network-policy": "true"}},
		Spec: corev1.ServiceSpec{
			Selector: labels.Set{"app": "db"}, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(7000)}},
		},
	}, metav1.CreateOptions{})
	must(t, err)
	importClient.waitOpen(orders)
	unlabelled.waitDropped(db)
	unlabelled.waitDropped(orders)
	dbClient.waitDropped(orders)
	importClient.waitDropped(db)
	must(t, dbClient.echo(db))
	must(t, importClient.echo(orders)) // which the gateway carries on to db

	prober := &replica{host: &host{Netns: unlabelled.Netns, t: t, ip: gateway.ip}, pod: gateway.pod} // dials from the other pod
	if !prober.passes(gateway.pod.Spec.Containers[0].ReadinessProbe) {
		t.Error("the admin port is shut")
	}
	conn, err := unlabelled.dialContext(t.Context(), "tcp", hostPort(gateway.ip, 2222))
	must(t, err)
	sshConn, channels, requests, err := ssh.NewClientConn(conn, "", testbed.ClientConfig("alice", key))
	must(t, err)
	login := ssh.NewClient(sshConn, channels, requests)
	defer login.Close()
	listener, err := login.Listen("tcp", "0.0.0.0:9000")
	must(t, err)
	testbed.Serve(t, listener, testbed.Echo)
	must(t, unlabelled.echo(hostPort(gateway.ip, 9000)))
}

// enforcePolicies simulates a CNI that enforces NetworkPolicies. Register every pod first: without a container runtime,
// kube-network-policies panics at an address that it does not know.
func (n *node) enforcePolicies(cluster *testbed.Cluster) {
	n.t.Helper()
	n.configure("route add blackhole 10.96.0.0/16") // a ClusterIP that kube-proxy has yet to learn is such an address
	program := filepath.Join(n.t.TempDir(), "enforcer")
	// A first build takes longer than a Process is given.
	build := exec.CommandContext(n.t.Context(), "go", "-C", testbed.RepoPath("test", "policies"), "build", "-o", program, "./enforcer")
	if output, err := build.CombinedOutput(); err != nil {
		n.t.Fatalf("building the enforcer: %v\n%s", err, output)
	}
	enforcer := n.start(testbed.Command(program, "--kubeconfig", n.reach(cluster.Admin).Kubeconfig(n.t)))
	if enforcer.Stderr.WaitFor("packets", "queued"); enforcer.Stderr.Contains("packets cannot be queued") {
		testbed.Skip(n.t, "the kernel has no NFQUEUE target: %s", enforcer.Stderr)
	}
}

// register tells the enforcer which labels the pod at an address has.
func (s *side) register(ip string, podLabels labels.Set) {
	s.t.Helper()
	pods := s.api.CoreV1().Pods(s.ns.Name)
	pod, err := pods.Create(s.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "pod-", Labels: podLabels},
		Spec:       s.installation.Deployment.Spec.Template.Spec,
	}, metav1.CreateOptions{})
	must(s.t, err)
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: ip, PodIPs: []corev1.PodIP{{IP: ip}}}
	_, err = pods.UpdateStatus(s.t.Context(), pod, metav1.UpdateOptions{})
	must(s.t, err)
}

// waitDropped waits until a connection gets no answer at all, which is not what a closed port gives.
func (h *host) waitDropped(addr string) {
	h.t.Helper()
	testbed.Eventually(h.t, "packets from "+h.ip+" to "+addr+" are dropped", func() bool {
		stream, err := h.open(addr, time.Second)
		if err == nil {
			stream.Close()
		}
		return os.IsTimeout(err)
	})
}
