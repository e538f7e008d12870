package connect

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// splice joins a client, which is read through from, to an address until either side ends.
func splice(client net.Conn, from io.Reader, addr string) error {
	server, err := testbed.TryDial(addr)
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	defer client.Close()
	wg.Go(func() {
		_, _ = io.Copy(server, from)
		server.Close()
	})
	_, err = io.Copy(client, server)
	return err
}

func TestThePortWorksAgainAfterTheConnectionDies(t *testing.T) {
	s := newSite(t).start()
	client := connected(t, s.asAlice(s.SSHAddr, s.forward))
	old := echoing(t, s.local)
	s.Kill()
	assertReset(t, old)
	client.Stderr.WaitFor("cannot connect, and will keep trying")

	waiting := open(t, s.local)
	s.Restart()
	waiting.AssertAlive()
	echoing(t, s.local)
	client.Stderr.WaitFor("connected again")
}

func TestAConnectionIntoADeadPathMovesToTheNextLink(t *testing.T) {
	s := newSite(t).start()
	network := testbed.StartRelay(t, s.SSHAddr)
	client := connected(t, s.asAlice(network.Addr, s.forward))
	old := echoing(t, s.local)
	network.BlackHole()
	network.Restore()
	echoing(t, s.local)
	assertReset(t, old)
	client.Stderr.WaitFor("reconnecting: the gateway has stopped answering") // and not the keepalives' later message
}

func TestADeadPathIsFoundAfterASleep(t *testing.T) {
	s := newSite(t).start()
	network := testbed.StartRelay(t, s.SSHAddr)
	client := connected(t, s.asAlice(network.Addr, s.forward))
	echoing(t, s.local)
	client.Signal(syscall.SIGSTOP)
	network.BlackHole()
	network.Restore()
	time.Sleep(3500 * time.Millisecond) // this is the sleep under test
	client.Signal(syscall.SIGCONT)
	client.Stderr.WaitFor("reconnecting: the gateway does not answer after this machine's sleep")
	echoing(t, s.local)
}

func TestARollingRestartRefusesNoConnection(t *testing.T) {
	s := newSite(t)
	addrs := []string{testbed.FreeAddr(t), testbed.FreeAddr(t)}
	start := func(i int) *testbed.Gateway { return s.replica("--ssh-listen", addrs[i], "--shutdown-delay", "1s") }
	replicas := []*testbed.Gateway{start(0), start(1)}
	// Like a slow load balancer, it also sends clients to a replica that is draining or gone.
	var turn atomic.Int32
	balancer := testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(conn net.Conn) error {
		return splice(conn, conn, addrs[(turn.Add(1)-1)/2%2])
	})
	client := connected(t, s.asAlice(balancer.Addr, s.forward))

	ctx, stop := context.WithCancel(t.Context())
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop()
	var echoes atomic.Int64
	for range 2 {
		traffic.Go(func() {
			for tick := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-tick {
				conn, err := testbed.TryDial(s.local)
				if err == nil {
					err = (&testbed.Stream{Conn: conn}).Echo()
					conn.Close()
				}
				if err != nil {
					t.Errorf("after %d connections: %v", echoes.Load(), err)
					return
				}
				echoes.Add(1)
			}
		})
	}
	for i, replica := range replicas {
		long := echoing(t, s.local)
		replica.Signal(syscall.SIGTERM)
		testbed.Eventually(t, "the client has moved", func() bool { return len(client.Stderr.Lines("connected again")) > i })
		long.AssertAlive()
		long.Close()
		replica.Wait()
		start(i)
		before := echoes.Load()
		testbed.Eventually(t, "the traffic goes on", func() bool { return echoes.Load() > before+10 || t.Failed() })
	}
	if moves := client.Stderr.Lines("move to another replica"); len(moves) != len(replicas) {
		t.Errorf("it moved %d times, want once for each replica", len(moves))
	}
}

func TestALoginThatIsRevokedSaysWhyAndReturnsWithItsAccess(t *testing.T) {
	s := newSite(t).start()
	client := connected(t, s.asAlice(s.SSHAddr, s.forward))
	cut := echoing(t, s.local)
	s.dir.Apply(testbed.Allows("lock", "alice: {locked: true}"))
	assertReset(t, cut)
	client.Stderr.WaitFor("refused the login", "locked")
	s.dir.Delete("lock")
	echoing(t, s.local)
}
