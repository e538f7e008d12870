package e2e

import (
	"net"
	"sync/atomic"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// importFlood leads a new port at near to a server that sends without end. It also returns a
// stream on the same link, and a count of what was sent.
func importFlood(t *testing.T, near, far *peer) (addr string, flood *testbed.Backend, neighbour *testbed.Stream, sent *atomic.Int64) {
	t.Helper()
	sent = new(atomic.Int64)
	flood = testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(conn net.Conn) error {
		for chunk := make([]byte, 64<<10); ; sent.Add(int64(len(chunk))) {
			if _, err := conn.Write(chunk); err != nil {
				return err
			}
		}
	})
	far.admit("west", near.identity, "dial: [%q]", far.backend.Addr)
	far.apply(testbed.Allows("flood", "west: {dial: [%q]}", flood.Addr))
	addr, other := testbed.FreeAddr(t), testbed.FreeAddr(t)
	near.setRules(importRule(addr, flood.Addr, far.hop("west")), importRule(other, far.backend.Addr, far.hop("west")))
	return addr, flood, echoing(t, other), sent
}

func TestStalledStreamOnALinkNeitherBlocksItsNeighboursNorEscapesRevocation(t *testing.T) {
	onBothKinds(t, func(t *testing.T, kind *linkKind) {
		far := kind.startPeer()
		addr, flood, neighbour, sent := importFlood(t, kind.startPeer(), far)
		stalled, before := testbed.Dial(t, addr), int64(0)
		testbed.Eventually(t, "the flood stands still while its neighbour echoes", func() bool {
			neighbour.AssertAlive()
			previous := before
			before = sent.Load()
			return before > 2<<20 && before == previous
		})

		far.dir.Delete("flood")
		_ = flood.Last().WaitEnded() // it has no clean end
		assertReset(t, stalled)
		neighbour.AssertAlive()
	})
}

func TestStalledStreamsPastTheLinkBufferAreResetAndTheAuditSaysWhy(t *testing.T) {
	onFastLink(t, func(t *testing.T, kind *linkKind) {
		near := kind.startPeer("--link-buffer", "1Mi")
		addr, flood, neighbour, _ := importFlood(t, near, kind.startPeer())
		const stalled = 10 // each holds at least an eighth of the buffer
		for range stalled {
			testbed.Dial(t, addr)
		}
		near.Stdout.WaitFor(`"event":"close"`, flood.Addr, "--link-buffer")
		testbed.Eventually(t, "the reset has reached the target", func() bool { return flood.Live() < flood.Accepted() })
		neighbour.AssertAlive()
	})
}
