package e2e

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

const busySize = 1 << 20

// echoBulk keeps streams busy, and checks every byte.
func echoBulk(t *testing.T, streams ...*testbed.Stream) {
	t.Helper()
	for _, stream := range streams {
		sent, echo, written := make([]byte, busySize), make([]byte, busySize), make(chan error)
		rand.Read(sent)
		must(t, stream.SetDeadline(time.Now().Add(testbed.Patience)))
		go func() {
			_, err := stream.Write(sent)
			written <- err
		}()
		_, err := io.ReadFull(stream, echo)
		must(t, errors.Join(err, <-written, stream.SetDeadline(time.Time{})))
		if !bytes.Equal(sent, echo) {
			t.Fatal("the echo differs from what was sent")
		}
	}
}

// spread keeps streams busy until none of them uses the link's first connection, and no two send on the same one. It returns the
// connections that carry each.
func (b *balancer) spread(t *testing.T, streams ...*testbed.Stream) (carriers [][]*balancedConn) {
	t.Helper()
	testbed.Eventually(t, "the busy streams are spread over bulk connections", func() bool {
		carriers = nil
		for _, stream := range streams {
			carriers = append(carriers, b.carrying(busySize, func() { echoBulk(t, stream) }))
		}
		distinct := map[*balancedConn]bool{}
		for _, c := range slices.Concat(carriers...) {
			distinct[c] = true
		}
		return !distinct[b.all()[0]] && len(distinct) >= len(streams)
	})
	return carriers
}

func TestBusyStreamsGetConnectionsOfTheirOwnOnEveryPathAndARevocationClosesThemAll(t *testing.T) {
	t.Parallel()
	direct := func(_ *testing.T, _, far *peer) (*balancer, []string) {
		b := startBalancer(far.t, inTurn(far.SSHAddr))
		return b, []string{sshHop("west", b.addr, far.identity)}
	}
	for name, start := range map[string]func(t *testing.T, near, far *peer) (b *balancer, hops []string){
		"direct": direct,
		"an HTTP proxy": func(t *testing.T, near, far *peer) (*balancer, []string) {
			b, hops := direct(t, near, far)
			return b, append(hops, greetingProxy(t, "http"))
		},
		"a bastion": func(t *testing.T, near, far *peer) (*balancer, []string) {
			b, hops := direct(t, near, far)
			return b, append(hops, hopThatDials(&linkKind{t: t, fast: true}, near, b.addr))
		},
		"sshd": func(t *testing.T, near, far *peer) (*balancer, []string) {
			b, hops := direct(t, near, far)
			return b, append(hops, sshdHop(t, near))
		},
		"a WebSocket": func(t *testing.T, _, far *peer) (*balancer, []string) {
			b := startBalancer(t, inTurn(far.WebAddr()))
			return b, far.webHops(b.addr)
		},
		"a balancer with two more replicas": func(t *testing.T, near, far *peer) (*balancer, []string) {
			b := startBalancer(t, inTurn(far.SSHAddr, startReplica(near, far).SSHAddr, startReplica(near, far).SSHAddr))
			return b, []string{sshHop("west", b.addr, far.identity)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := twoWayLink{near: startPeer(t), far: startPeer(t, append(withWebPort, "--max-logins-per-user=1")...)}
			l.imported, l.exported = testbed.FreeAddr(t), testbed.FreeAddr(t)
			l.grant()
			b, hops := start(t, l.near, l.far)
			l.near.setRules(importRule(l.imported, l.far.backend.Addr, hops...), exportRule(l.exported, l.near.backend.Addr, hops...))
			busy := []*testbed.Stream{waitEchoing(t, l.imported), waitEchoing(t, l.imported), waitEchoing(t, l.exported)}
			b.spread(t, busy...)

			who := testbed.MustRun(t, testbed.Postern(t, "who", "west", "--dir", l.far.dir.Path))
			if strings.Count(who, " login ") != 1 {
				t.Errorf("want one login in:\n%s", who)
			}
			l.far.assertLogins("west", 1)
			assertEchoedOnce(t, sendLastBytes(t, busy[0]))

			conns := b.open()
			l.far.dir.Delete("west-key")
			assertReset(t, busy[1])
			assertReset(t, busy[2])
			testbed.Eventually(t, "every connection of the link is closed", func() bool {
				return !slices.ContainsFunc(conns, func(c *balancedConn) bool { return !c.ended.Load() })
			})
		})
	}
}

func sendLastBytes(t *testing.T, stream *testbed.Stream) *testbed.Stream {
	t.Helper()
	_, err := io.WriteString(stream, firstBytes)
	must(t, err)
	return stream
}

// startReplica starts a gateway that has far's keys, and admits near too.
func startReplica(near, far *peer) *peer {
	replica := &peer{startSite(far.t, "--identity", far.identity.Path), far.identity}
	replica.admit("west", near.identity, "dial: [%q]", far.backend.Addr)
	return replica
}

func importOver(near, far *peer, b *balancer) (addr string) {
	return near.imports(far.backend.Addr, sshHop("west", b.addr, far.identity))
}

func TestLinkWorksIfEveryFurtherConnectionReachesAnotherReplica(t *testing.T) {
	t.Parallel()
	near, far := startPair(t)
	other := startReplica(near, far)
	b := startBalancer(t, func(n int) (net.Conn, error) { return inTurn(far.SSHAddr, other.SSHAddr)(min(n, 1)) })
	stream := echoing(t, importOver(near, far, b))
	testbed.Eventually(t, "several connections have been tried", func() bool {
		echoBulk(t, stream)
		return len(b.all()) > 3
	})
	other.assertLogins("west", 0)
}

func TestStreamThatLosesItsBulkConnectionIsResetAndTheLinkGoesOn(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*balancedConn){
		"closed": func(c *balancedConn) { c.client.Close() },
		"silent": func(c *balancedConn) { c.silent.Store(true) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			near, far := startPair(t)
			b := startBalancer(t, inTurn(far.SSHAddr))
			addr := importOver(near, far, b)
			small, busy := echoing(t, addr), echoing(t, addr)
			target := far.backend.Last()
			for _, c := range b.spread(t, busy)[0] {
				lose(c)
			}
			_ = busy.CloseWrite() // this end is lost with the connection, and must not be made up
			assertReset(t, busy)
			if err := target.WaitEnded(); !errors.Is(err, syscall.ECONNRESET) {
				t.Errorf("the target saw %v, want a reset", err)
			}
			b.spread(t, small)
			far.assertLogins("west", 1)
		})
	}
}

func TestIdleBulkConnectionsAreClosedAndTheirStreamsStayOpen(t *testing.T) {
	t.Parallel()
	near, far := startPair(t)
	b := startBalancer(t, inTurn(far.SSHAddr))
	addr := importOver(near, far, b)
	streams := []*testbed.Stream{echoing(t, addr), echoing(t, addr)}
	b.spread(t, streams...)
	testbed.Within(t, 2*testbed.Patience, "only the main connection is left", func() bool { return len(b.open()) == 1 })
	b.spread(t, streams...)
}

func TestBulkConnectionFromAnotherAddressIsDecidedByItself(t *testing.T) {
	t.Parallel()
	needLoopbackRange(t)
	near, far := startPair(t)
	b := startBalancer(t, func(n int) (net.Conn, error) { // as behind a NAT that has several addresses
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, byte(1+min(n, 1)))}}
		return dialer.DialContext(t.Context(), "tcp", far.SSHAddr)
	})
	addr := importOver(near, far, b)
	small, busy := echoing(t, addr), echoing(t, addr)
	b.spread(t, busy)

	far.apply(testbed.Authorized("west-key", "west", `from="127.0.0.1" `+near.identity.Line))
	assertReset(t, busy)
	testbed.Eventually(t, "a further connection has been refused", func() bool {
		if carriers := b.carrying(busySize, func() { echoBulk(t, small) }); carriers[0] != b.all()[0] {
			t.Fatal("a connection from an address that may not log in carries a stream")
		}
		return far.Stdout.Contains(`"event":"denial"`, "no bulk connection", "127.0.0.2")
	})
}
