package fastlink

import (
	"testing"
	"testing/synctest"
)

func FuzzFramesStayWithinTheBudgetAndNoStreamOpensBeforeLogin(f *testing.F) {
	var seed []byte
	for _, h := range []header{{kindOpen, 1, 0}, {kindBlocked, 1, 0}, {kindMove, 1, 0}, {kindMoved, 1, 0}, {kindData, 1, 5}} {
		seed = h.appendTo(seed)
	}
	seed = header{kindReset, 1, 0}.appendTo(append(seed, "early"...))
	for _, trusted := range []bool{false, true} {
		f.Add(seed, trusted)
		f.Add(seed[:len(seed)-headerSize-1], trusted)
	}
	f.Fuzz(func(t *testing.T, wire []byte, trusted bool) {
		const budget = 64
		onUntrustedLink(t, budget, func(t *testing.T, l link) {
			if trusted {
				l.server.Trust()
			}
			l.client.Trust()
			go func() { _, _ = l.main.client.encrypted.Write(wire) }()
			synctest.Wait()
			defer l.main.server.Control().Close()
			l.server.mu.Lock()
			defer l.server.mu.Unlock()
			var held int64
			for id, st := range l.server.streams {
				held += st.inbox.size
				if !trusted {
					t.Errorf("a peer that has not logged in has opened stream %d", id)
				}
			}
			if held != l.server.buffered || held > budget {
				t.Errorf("the streams hold %d bytes and the session counts %d", held, l.server.buffered)
			}
		})
	})
}
