package testbed

import (
	"testing"
)

func TestACutRelayClosesBothSidesUntilRestored(t *testing.T) {
	backend := StartBackend(t)
	relay := StartRelay(t, backend.Addr)
	stream := Dial(t, relay.Addr)
	stream.AssertAlive()

	relay.Cut()
	stream.WaitClosed()
	_ = backend.Last().WaitEnded() // a reset or a clean end, depending on timing
	if Dial(t, relay.Addr).Echo() == nil {
		t.Error("a new connection passed through the cut")
	}

	relay.Restore()
	Dial(t, relay.Addr).AssertAlive()
}
