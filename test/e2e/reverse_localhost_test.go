package e2e

import (
	"net"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestLocalhostIsEachLoopbackAddressThatIsGranted(t *testing.T) {
	t.Parallel()
	probe, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "[::1]:0")
	if err != nil {
		t.Skipf("this machine has no IPv6: %v", err)
	}
	probe.Close()
	s, port := startSite(t), testbed.Port(testbed.FreeAddr(t))
	s.allow(`listen: ["localhost:%s"]`, port)
	s.ssh("-N", "-R", "localhost:"+port+":"+s.backend.Addr)
	ipv4, ipv6 := echoing(t, "127.0.0.1:"+port), echoing(t, "[::1]:"+port)

	s.allow(`listen: ["127.0.0.1:%s"]`, port)
	ipv6.WaitClosed()
	waitReleased(t, "[::1]:"+port)
	ipv4.AssertAlive()
}
