package e2e

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

func TestStatusSaysWhenSocketBuffersLimitALink(t *testing.T) {
	t.Parallel()
	flood := func(conn net.Conn) error { return new(floodWriter).pour(conn) }
	discard := func(conn net.Conn) error {
		_, err := io.Copy(io.Discard, conn)
		return err
	}
	for name, ends := range map[string]struct{ client, target func(net.Conn) error }{
		"upload":   {flood, discard},
		"download": {discard, flood},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testbed.Binary(t)
			ns, identity := testbed.SharedCluster(t).NewNamespace(t), testbed.NewKey(t)
			installation, kubeconfig := ns.Install(t), ns.Cluster.Admin.Kubeconfig(t)
			// The round trip is so long that even a busy machine fills the buffers.
			distance := testbed.NewDistance(t, testbed.Network{
				RoundTrip: 300 * time.Millisecond, Congestion: testbed.Cubic, Buffers: testbed.StockBuffers,
			})
			account := installation.Account
			installation.Account = account.Via(testbed.RelayFrom(t, distance.Listen(t, "127.0.0.1:0"), account.Addr))
			var rules, addr string
			distance.Inside(func() {
				far, target := startPeer(t), testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), ends.target)
				far.admit("west", identity, "dial: [%q]", target.Addr)
				addr = testbed.FreeAddr(t)
				rules = importRule(addr, target.Addr, sshHop("west", distance.Distant(far.SSHAddr), far.identity))
			})
			ns.Apply(t, testbed.Rules("tunnel", "%s", rules))
			distance.Start(t, installation.Command(t, installation.NewPod(t), "--identity", identity.Path)).Stderr.WaitFor("the link is up")
			statusHas := func(parts ...string) bool {
				return testbed.Run(t, testbed.Postern(t, "status", "--kubeconfig", kubeconfig, "-n", ns.Name)).Stdout.Contains(parts...)
			}
			testbed.Eventually(t, "status shows the link", func() bool { return statusHas("ssh://west@", " up ") })
			if statusHas("large-buffers") {
				t.Error("an idle link has the hint")
			}

			var client net.Conn
			distance.Inside(func() { client = testbed.Dial(t, addr) })
			go func() { _ = ends.client(client) }() // it ends with the connection
			testbed.Within(t, 2*testbed.Patience, "status has the hint", func() bool { return statusHas("ssh://west@", "large-buffers") })
		})
	}
}
