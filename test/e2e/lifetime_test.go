package e2e

import (
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

func TestASuspendedClientKeepsItsLoginUnlessItHoldsAListener(t *testing.T) {
	t.Parallel()
	s, local := startSite(t), testbed.FreeAddr(t)
	remote := s.grantedAddr()
	person := s.ssh("-N", "-L", local+":"+s.backend.Addr)
	stream := echoing(t, local)
	person.Signal(syscall.SIGSTOP)
	listener := s.ssh("-N", "-R", remote+":"+s.backend.Addr)
	echoing(t, remote)
	listener.Signal(syscall.SIGSTOP)

	s.Stdout.WaitFor(`"event":"unlisten"`)
	s.Stdout.WaitFor(`"event":"logout"`, "no answer to keepalives for 15s")
	person.Signal(syscall.SIGCONT)
	stream.AssertAlive()
}

func TestAClientThatIsSilentPastTheClientTimeoutIsDropped(t *testing.T) {
	t.Parallel()
	s, local := startSite(t, "--client-timeout", "16s"), testbed.FreeAddr(t)
	person := s.ssh("-N", "-L", local+":"+s.backend.Addr)
	echoing(t, local)
	person.Signal(syscall.SIGSTOP)
	s.Stdout.WaitFor(`"event":"logout"`, "no answer to keepalives for 16s")
}

// slowReader reads 128 kbit/s.
type slowReader struct{ io.Reader }

func (r slowReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p[:min(len(p), 8<<10)])
	time.Sleep(time.Duration(n) * time.Second / 16_000)
	return n, err
}

func TestAFastLinkSurvivesABulkStreamOnASlowPath(t *testing.T) {
	t.Parallel()
	near, far := startPeer(t), startPeer(t)
	var arrived atomic.Int64
	sink := testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(conn net.Conn) error {
		for buffer := make([]byte, 32<<10); ; {
			n, err := conn.Read(buffer)
			arrived.Add(int64(n))
			if err != nil {
				return err
			}
		}
	})
	far.admit("west", near.identity, "dial: [%q]", sink.Addr)
	path := testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(conn net.Conn) error {
		server, err := testbed.TryDial(far.SSHAddr)
		if err != nil {
			return err
		}
		defer server.Close()
		go func() { _, _ = io.Copy(conn, server) }()
		_, err = io.Copy(server, slowReader{conn})
		return err
	})
	addr := near.imports(sink.Addr, sshHop("west", path.Addr, far.identity))
	near.WaitLog("the link is up")
	upload := testbed.Dial(t, addr)
	go func() { _, _ = upload.Write(make([]byte, 8<<20)) }()

	lost := func() bool { return near.Stderr.Contains("the link was lost") }
	testbed.Within(t, 2*testbed.Patience, "23 s of data have arrived", func() bool { return arrived.Load() > 370_000 || lost() })
	if lost() {
		t.Error("the link was given up while it carried data")
	}
}

func TestLoginsAreAcceptedThroughTheShutdownDelay(t *testing.T) {
	t.Parallel()
	s := startSite(t, "--shutdown-delay", "1h")
	s.Signal(syscall.SIGTERM)
	testbed.Eventually(t, "the gateway is unready", func() bool { return !s.Ready() })
	client, err := s.TryLogin("alice", s.key)
	must(t, err)
	client.Open(s.backend.Addr).AssertAlive()
}

func TestADrainClosesEachLoginOnceItHasNoStream(t *testing.T) {
	t.Parallel()
	s := startSite(t, "--drain-timeout", "1h")
	idle, busy := s.login(), s.login()
	stream, bystander := busy.Open(s.backend.Addr), s.login().Open(s.backend.Addr)
	s.drain()
	idle.WaitEnded()
	stream.AssertAlive()
	stream.Close()
	busy.WaitEnded()
	bystander.AssertAlive()
}

func TestAShutdownIsAuditedAsOne(t *testing.T) {
	t.Parallel()
	s := startSite(t, "--drain-timeout", "100ms")
	addr, client := s.grantedAddr(), s.login()
	_, err := client.Listen("tcp", addr)
	must(t, err)
	client.Open(s.backend.Addr).AssertAlive()
	s.Signal(syscall.SIGTERM)
	s.assertExitsCleanly()
	for _, event := range []string{"close", "unlisten", "logout"} {
		assertMentions(t, s.Stdout.WaitFor(`"event":"`+event+`"`, "alice"), `"reason":"the gateway is shutting down"`)
	}
}
