package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/test/testbed"
)

func TestStreamWhoseLoginDiesIsResetAtTheBackend(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	client := s.login()
	client.Open(s.backend.Addr).AssertAlive()

	client.Close()
	if err := s.backend.Last().WaitEnded(); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("the backend saw %v, want a reset, as a cut upload must not pass for a whole one", err)
	}
}

func TestReverseStreamWhoseLoginDiesIsResetAtTheConnectingClient(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	addr := s.grantedAddr()
	client := s.ssh("-N", "-R", addr+":"+s.backend.Addr)
	visitor := echoing(t, addr)

	client.Kill()
	assertReset(t, visitor)
}

func TestRevokedStreamIsResetAtTheBackend(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	stream := s.login().Open(s.backend.Addr)
	stream.AssertAlive()

	s.dir.Delete("alice-db")
	stream.WaitClosed()
	if err := s.backend.Last().WaitEnded(); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("the backend saw %v, want a reset", err)
	}
}

func assertReset(t *testing.T, stream *testbed.Stream) {
	t.Helper()
	must(t, stream.SetReadDeadline(time.Now().Add(testbed.Patience)))
	if _, err := io.ReadAll(stream); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("the stream ended with %v, want a reset", err)
	}
}

func TestStalledStreamNeitherBlocksItsNeighboursNorEscapesRevocation(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	const size = 256 << 20 // far more than the buffers on the way hold
	var sent atomic.Int64
	flood := testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(conn net.Conn) error {
		for chunk := make([]byte, 64<<10); sent.Load() < size; sent.Add(int64(len(chunk))) {
			if _, err := conn.Write(chunk); err != nil {
				return err
			}
		}
		return nil
	})
	s.allow("dial: [%q]", flood.Addr)
	client := s.login()
	client.Open(flood.Addr) // and never read
	testbed.Eventually(t, "the flood has filled a window", func() bool { return sent.Load() > 2<<20 })

	neighbour := client.Open(s.backend.Addr)
	neighbour.AssertAlive()
	s.dir.Delete("alice-more")
	if flood.Last().WaitEnded() == nil {
		t.Fatal("the gateway swallowed the whole flood")
	}
	neighbour.AssertAlive()
}

func TestChurnLeavesNoDescriptorsOrGoroutinesBehind(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		testbed.Skip(t, "descriptors are counted through /proc")
	}
	s, down := startSite(t), testbed.FreeAddr(t)
	reverse, ruled := testbed.FreeAddr(t), testbed.FreeAddr(t)
	s.allow("dial: [%q], listen: [%q]", down, reverse)
	s.forwardByRule(ruled, s.backend.Addr)
	s.ssh("-N", "-R", reverse+":"+s.backend.Addr)
	resident := s.login()
	echoing(t, reverse).Close()
	echoing(t, ruled).Close()
	goroutines, descriptors := s.Metric("go_goroutines"), s.Metric("process_open_fds")

	for round := range 40 {
		for _, stream := range []*testbed.Stream{resident.Open(s.backend.Addr), testbed.Dial(t, reverse), testbed.Dial(t, ruled)} {
			fmt.Fprint(stream, "request")
			must(t, stream.CloseWrite())
			if round%2 == 0 { // the others leave without their reply
				assertMentions(t, stream.WaitClosed(), "request")
			}
			stream.Close()
		}
		if _, err := resident.TryOpen(down); err == nil {
			t.Fatalf("something listens at %s", down)
		}
		passing := s.login()
		passing.Open(s.backend.Addr).AssertAlive()
		passing.Close()
	}

	const slack = 3 // a leak in any step above would come to 20 or more
	testbed.Eventually(t, "goroutines and descriptors are back at their base", func() bool {
		return s.Metric("go_goroutines") <= goroutines+slack && s.Metric("process_open_fds") <= descriptors+slack
	})
}

func TestIdleStreamIsKeptAliveAndNeverTimedOut(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	conn, channels, requests, err := ssh.NewClientConn(testbed.Dial(t, s.SSHAddr), s.SSHAddr, testbed.ClientConfig("alice", s.key))
	must(t, err)
	var pings atomic.Int32
	counted := make(chan *ssh.Request)
	go func() {
		defer close(counted)
		for request := range requests {
			if request.WantReply {
				pings.Add(1)
			}
			counted <- request
		}
	}()
	stream, err := ssh.NewClient(conn, channels, counted).Dial("tcp", s.backend.Addr)
	must(t, err)

	// Four pings take longer than the 15 s of silence that the gateway allows.
	testbed.Eventually(t, "the gateway has pinged four times", func() bool { return pings.Load() >= 4 })
	testbed.NewStream(t, stream).AssertAlive()
}
