package clusters

import (
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// node is a cluster's only node. It routes between its pods, and hides them from the outside.
type node struct {
	*host
	// podNet is the first three octets of its pods' addresses.
	podNet string
	pods   int
}

// firewall lets pods out through NAT, and lets in only what kube-proxy sends to a NodePort.
const firewall = `table ip firewall {
	chain out {
		type nat hook postrouting priority srcnat
		oifname "wan" masquerade
	}
	chain through {
		type filter hook forward priority filter
		iifname "wan" ct state new ct status ! dnat reject
	}
}`

// dropInbound puts a node behind NAT: nothing from the outside starts a connection.
const dropInbound = `table ip door {
	chain in {
		type filter hook prerouting priority mangle
		iifname "wan" ct state new reject
	}
}`

// newNodes returns a node with a public address and one behind NAT, with a cable between them.
func newNodes(t *testing.T) (public, hidden *node) {
	t.Helper()
	public = &node{host: newHost(t, "192.0.2.1"), podNet: "10.244.1"}
	hidden = &node{host: newHost(t, "192.0.2.2"), podNet: "10.244.2"}
	public.configure("link add wan type veth peer name wan netns %s", hidden.Path())
	public.routeTo(hidden)
	hidden.routeTo(public)
	hidden.feed(dropInbound, "nft", "-f", "-")
	return public, hidden
}

func (n *node) routeTo(other *node) {
	n.t.Helper()
	n.configure("address add %s/24 dev wan\nlink set wan up\nroute add default via %s", n.ip, other.ip)
	n.feed(firewall, "nft", "-f", "-")
	n.Inside(func() { must(n.t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)) })
}

// newPod gives a pod a routed link of its own, so that all its packets meet kube-proxy's rules.
func (n *node) newPod() *host {
	n.t.Helper()
	n.pods++
	pod := newHost(n.t, fmt.Sprintf("%s.%d", n.podNet, 10+n.pods))
	router := n.podNet + ".1"
	n.configure(`link add %[1]s type veth peer name eth0 netns %[2]s
		address add %[3]s peer %[4]s dev %[1]s
		link set %[1]s up`, fmt.Sprintf("pod%d", n.pods), pod.Path(), router, pod.ip)
	pod.configure(`address add %[1]s peer %[2]s dev eth0
		link set eth0 up
		route add default via %[2]s`, pod.ip, router)
	return pod
}

// join registers the node with a cluster, and runs kube-proxy on it.
func (n *node) join(cluster *testbed.Cluster) {
	n.t.Helper()
	registered, err := cluster.Client.CoreV1().Nodes().Create(n.t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "node-"},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: n.ip}}},
	}, metav1.CreateOptions{})
	must(n.t, err)
	n.start(testbed.Command(testbed.Tool(n.t, "kube-proxy"),
		"--kubeconfig="+n.reach(cluster.Admin).Kubeconfig(n.t),
		"--hostname-override="+registered.Name,
		"--proxy-mode=nftables",
		// Zero leaves the kernel's settings, which the whole machine shares, alone.
		"--conntrack-max-per-core=0",
		"--conntrack-tcp-timeout-established=0",
		"--conntrack-tcp-timeout-close-wait=0",
	))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
