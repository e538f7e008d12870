package e2e

import (
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// firstBytes is longer than anything else on a quiet link, so it shows through the encryption.
var firstBytes = strings.Repeat("first bytes ", 1000)

// A lane is one direction of a network, in which a test can hold traffic up.
type lane struct {
	gate    sync.RWMutex
	entered atomic.Int64
}

func (l *lane) carry(to, from net.Conn) {
	queue := make(chan []byte, 1000)
	go func() {
		defer close(queue)
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			l.entered.Add(int64(n))
			queue <- append([]byte(nil), buffer[:n]...)
		}
	}()
	for packet := range queue {
		l.gate.RLock()
		_, _ = to.Write(packet) // if this fails, so does the other lane's read
		l.gate.RUnlock()
	}
	to.Close()
}

func (l *lane) hold(t *testing.T) (release func()) {
	l.gate.Lock()
	release = sync.OnceFunc(l.gate.Unlock)
	t.Cleanup(release)
	return release
}

// sendWithOpen connects to addr, and returns once firstBytes are held up in the lane behind the open.
func (l *lane) sendWithOpen(t *testing.T, addr string) (client *testbed.Stream, release func()) {
	t.Helper()
	release, before := l.hold(t), l.entered.Load()
	client = sendFirstBytes(t, addr)
	testbed.Eventually(t, "the first bytes have gone with the open", func() bool { return l.entered.Load()-before > int64(len(firstBytes)) })
	return client, release
}

func sendFirstBytes(t *testing.T, addr string) *testbed.Stream {
	t.Helper()
	client := testbed.Dial(t, addr)
	must(t, client.SetDeadline(time.Now().Add(testbed.Patience)))
	_, err := io.WriteString(client, firstBytes)
	must(t, err)
	return client
}

func assertEchoedOnce(t *testing.T, client *testbed.Stream) {
	t.Helper()
	must(t, client.CloseWrite())
	if echo, err := io.ReadAll(client); err != nil || string(echo) != firstBytes {
		t.Fatalf("got %d bytes and %v, want the %d that were sent and a clean end", len(echo), err, len(firstBytes))
	}
}

// A heldLink is a twoWayLink with lanes, behind an address that can move to another replica.
type heldLink struct {
	twoWayLink

	hop           string
	toFar, toNear lane
	replica       atomic.Pointer[site]
}

func startHeldLink(t *testing.T, kind *linkKind) *heldLink {
	t.Helper()
	l := &heldLink{twoWayLink: twoWayLink{
		near: kind.startPeer(), far: kind.startPeer("--shutdown-delay", "0s"), imported: testbed.FreeAddr(t), exported: testbed.FreeAddr(t),
	}}
	l.grant()
	l.replica.Store(l.far.site)
	lanes := testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(near net.Conn) error {
		far, err := testbed.TryDial(l.replica.Load().SSHAddr)
		if err == nil {
			go l.toNear.carry(near, far)
			l.toFar.carry(far, near)
		}
		return err
	})
	l.network = testbed.StartRelay(t, lanes.Addr)
	l.hop = sshHop("west", l.network.Addr, l.far.identity)
	l.near.setRules(importRule(l.imported, l.far.backend.Addr, l.hop), exportRule(l.exported, l.near.backend.Addr, l.hop))
	l.far.Stdout.WaitFor(`"event":"listen"`)
	return l
}

// assertNextIsNumber checks how many connections a backend has had, by making one more.
func assertNextIsNumber(t *testing.T, backend *testbed.Backend, want int) {
	t.Helper()
	echoing(t, backend.Addr)
	if got := backend.Accepted(); got != want {
		t.Errorf("the target has had %d connections, want %d", got-1, want-1)
	}
}

func TestFirstBytesNeverReachATargetThatIsRefusedWhileTheyTravel(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		export bool
		refuse func(*heldLink)
	}{
		"an import is denied":       {false, func(l *heldLink) { l.far.apply(testbed.Allows("ban", "west: {deny: [%q]}", l.far.backend.Addr)) }},
		"an import loses its grant": {false, func(l *heldLink) { l.far.dir.Delete("west-grant"); l.far.settle() }},
		"an import loses its key":   {false, func(l *heldLink) { l.far.dir.Delete("west-key"); l.far.settle() }},
		"an export loses its rule":  {true, func(l *heldLink) { l.near.setRules(importRule(l.imported, l.far.backend.Addr, l.hop)) }},
	} {
		t.Run(name, func(t *testing.T) {
			onFastLink(t, func(t *testing.T, kind *linkKind) {
				l := startHeldLink(t, kind)
				way, addr, target := &l.toFar, l.imported, l.far.backend
				if c.export {
					way, addr, target = &l.toNear, l.exported, l.near.backend
				}
				client, release := way.sendWithOpen(t, addr)
				c.refuse(l)
				release()
				assertReset(t, client)
				assertNextIsNumber(t, target, 1)
			})
		})
	}
}

func TestFirstBytesArriveOnceAfterADrainingReplicaRefusesThem(t *testing.T) {
	onFastLink(t, func(t *testing.T, kind *linkKind) {
		l := startHeldLink(t, kind)
		successor := &peer{startSite(t, "--identity", l.far.identity.Path), l.far.identity}
		successor.admit("west", l.near.identity, "dial: [%q]", l.far.backend.Addr)
		echoing(t, l.imported) // keeps the replica draining
		l.far.Signal(syscall.SIGTERM)
		l.far.WaitLog("draining", "streams")
		l.near.WaitLog("cannot link")

		client, release := l.toFar.sendWithOpen(t, l.imported)
		release()
		l.far.Stdout.WaitFor(`"event":"failure"`, "shutting down")
		l.replica.Store(successor.site)
		assertEchoedOnce(t, client)
	})
}

func TestFirstBytesAreNotSentAgainWhenTheLinkFailsDuringTheOpen(t *testing.T) {
	onFastLink(t, func(t *testing.T, kind *linkKind) {
		l := startHeldLink(t, kind)
		releaseAnswer := l.toNear.hold(t)
		client, release := l.toFar.sendWithOpen(t, l.imported)
		release()
		l.far.Stdout.WaitFor(`"event":"open"`)
		l.network.Cut()
		releaseAnswer()
		l.network.Restore()

		assertReset(t, client)
		assertNextIsNumber(t, l.far.backend, 2)
	})
}

func TestBothEndsOfALinkAuditEveryByteTheFirstIncluded(t *testing.T) {
	onBothKinds(t, func(t *testing.T, kind *linkKind) {
		l := startHeldLink(t, kind)
		for addr, way := range map[string]*lane{l.imported: &l.toFar, l.exported: &l.toNear} {
			if kind.fast {
				client, release := way.sendWithOpen(t, addr)
				release()
				assertEchoedOnce(t, client)
			} else {
				assertEchoedOnce(t, sendFirstBytes(t, addr))
			}
		}
		for p, targets := range map[*peer][]string{l.near: {l.far.backend.Addr, l.near.backend.Addr}, l.far: {l.far.backend.Addr, l.exported}} {
			for _, target := range targets {
				text := p.Stdout.WaitFor(`"event":"close"`, `"target":"`+target+`"`)
				if line := readAuditLine(t, text); line.BytesSent != len(firstBytes) || line.BytesReceived != len(firstBytes) {
					t.Errorf("want %d bytes each way in %s", len(firstBytes), text)
				}
			}
		}
	})
}
