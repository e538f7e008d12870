package e2e

import (
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestAlternativeTargetsShareTheStreamsAndFailingOnesAreSkipped(t *testing.T) {
	t.Parallel()
	near, listener := startPeer(t), testbed.Listen(t, testbed.FreeAddr(t))
	mortal, addr := testbed.Serve(t, listener, testbed.Echo), testbed.FreeAddr(t)
	near.apply(testbed.Rules("tunnel", "- {bind: [%q], proxy: [[%q, %q]]}", addr, mortal.Addr, near.backend.Addr))
	waitSpread(t, addr, mortal.Accepted, near.backend.Accepted)

	listener.Close()
	for range 6 {
		echoing(t, addr)
	}
	revived := testbed.Serve(t, testbed.Listen(t, mortal.Addr), testbed.Echo)
	waitSpread(t, addr, revived.Accepted)
}

func TestAlternativeHopsShareTheStreamsAndFailOver(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*testbed.Relay){
		"one is reset":     (*testbed.Relay).Cut,
		"one falls silent": (*testbed.Relay).BlackHole,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			near, far := startPair(t)
			spare := startPeer(t)
			spare.admit("west", near.identity, "dial: [%q]", far.backend.Addr)
			hop, network := far.hopOverRelay("west")
			addr := near.imports(far.backend.Addr, hop+"|"+spare.hop("west"))
			waitSpread(t, addr, func() int { return far.audited("open", "west") }, func() int { return spare.audited("open", "west") })

			fail(network)
			for range 6 {
				echoing(t, addr)
			}
		})
	}
}

func TestExportListensAtEachOfItsAlternativePeers(t *testing.T) {
	t.Parallel()
	near, one, other := startPeer(t), startPeer(t), startPeer(t)
	// The peers share a machine, so each is granted an address of its own.
	atOne, atOther := testbed.FreeAddr(t), testbed.FreeAddr(t)
	one.admit("west", near.identity, "listen: [%q]", atOne)
	other.admit("west", near.identity, "listen: [%q]", atOther)
	near.setRules(exportRule(atOne+"|"+atOther, near.backend.Addr, one.hop("west")+"|"+other.hop("west")))
	echoing(t, atOne)
	stream := echoing(t, atOther)

	one.Kill()
	stream.AssertAlive()
	echoing(t, atOther)
}

// waitSpread opens streams, of which none may fail, until each of counts has reached a few.
func waitSpread(t *testing.T, addr string, counts ...func() int) {
	t.Helper()
	for _, count := range counts {
		testbed.Eventually(t, "every alternative has had streams", func() bool {
			echoing(t, addr).Close()
			return count() >= 3
		})
	}
}
