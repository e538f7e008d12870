package fastlink

import (
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestPastTheBudgetTheLongestStalledStreamIsResetAndTheOthersGoOn(t *testing.T) {
	onLink(t, smallBudget, func(t *testing.T, l link) {
		sent := random(smallBudget/4 - 100)
		var readers []*Stream
		fill := func() {
			time.Sleep(time.Second)
			opened, accepted := l.open()
			write(t, opened, sent)
			must(t, opened.CloseWrite())
			synctest.Wait()
			readers = append(readers, accepted)
		}
		for range 4 {
			fill()
		}
		_, err := readers[0].Read(make([]byte, 1)) // the oldest is slow, but has not stalled
		must(t, err)
		fill()

		if readers[1].Broken().Err() == nil {
			t.Error("the stream that had stalled the longest was not reset")
		}
		if _, err := io.ReadAll(readers[1]); err == nil {
			t.Error("the stream that lost its bytes has a clean end")
		}
		for _, i := range []int{0, 2, 3, 4} {
			must(t, readers[i].Broken().Err())
		}
		assertReads(t, readers[0], sent[1:], nil)
		for _, reader := range readers[2:] {
			assertReads(t, reader, sent, nil)
		}
	})
}

func TestReaderThatSlowsDownIsNotReset(t *testing.T) {
	onLink(t, smallBudget, func(t *testing.T, l link) {
		sent := random(4 * smallBudget)
		opened, accepted := l.open()
		go func() { _, _ = opened.Write(sent); _ = opened.CloseWrite() }()
		for range 2 {
			time.Sleep(time.Minute)
			_, err := io.CopyN(io.Discard, accepted, smallBudget)
			must(t, err)
		}
		assertReads(t, accepted, sent[2*smallBudget:], nil)
	})
}

func TestWindowGrowsOnlyIfTheSenderWaitsAndTheReaderKeepsUp(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		opened, accepted := l.open()
		defer opened.Reset()
		assertHolds := func(want int64) {
			t.Helper()
			synctest.Wait()
			if got := accepted.Holds(); got != want {
				t.Fatalf("the stream holds %d bytes, want %d", got, want)
			}
		}
		for range 2 { // the second is old news, as the sender has not used the first growth
			opened.post(l.main.client, kindBlocked, 0)
		}
		go func() { _, _ = opened.Write(make([]byte, 2*maxWindow)) }()
		assertHolds(2 * usualWindow)
		_, err := io.CopyN(io.Discard, accepted, usualWindow/2)
		must(t, err)
		time.Sleep(time.Second)
		if got := accepted.Holds(); got > 2*usualWindow {
			t.Errorf("a slow reader's stream holds %d bytes", got)
		}
	})
}

func TestEachDirectionEndsByItself(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		opened, accepted := l.open()
		write(t, opened, []byte("request"))
		must(t, opened.CloseWrite())
		assertReads(t, accepted, []byte("request"), nil)
		write(t, accepted, []byte("reply"))
		must(t, accepted.Close())
		<-opened.Gone()
		assertReads(t, opened, []byte("reply"), nil)
		must(t, opened.Close())
		if left := len(l.client.streams) + len(l.server.streams); left > 0 {
			t.Errorf("%d streams are left", left)
		}
	})
}

func TestDataBeforeAResetArrivesAndIsFollowedByAnError(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		opened, accepted := l.open()
		write(t, opened, []byte("last message"))
		opened.Reset()
		<-accepted.Broken().Done()
		assertReads(t, accepted, []byte("last message"), errReset)
	})
}

func TestClosingDuringAWriteIsAReset(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		opened, accepted := l.open()
		sent := random(2 * usualWindow)
		go func() { _, _ = opened.Write(sent) }()
		synctest.Wait()
		must(t, opened.Close())
		assertReads(t, accepted, sent[:usualWindow], errReset)
	})
}

func TestStreamOfALostLinkEndsWithAnError(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		_, accepted := l.open()
		l.main.Close()
		assertReads(t, accepted, nil, errLinkLost)
		assertReads(t, l.main.server.Control(), nil, errLinkLost)
	})
}

func TestStreamOpenedBeforeLoginEndsTheLink(t *testing.T) {
	for name, opener := range map[string]func(link) *Session{
		"by the client": func(l link) *Session { return l.client },
		"by the server": func(l link) *Session { return l.server },
	} {
		t.Run(name, func(t *testing.T) {
			onUntrustedLink(t, DefaultBudget, func(t *testing.T, l link) {
				_, _ = opener(l).Open()
				assertReads(t, opener(l).main.Control(), nil, errLinkLost)
			})
		})
	}
}

func TestFramesThatNoPosternSendsEndTheLink(t *testing.T) {
	data := header{kindData, 1, maxPayload}
	for name, frames := range map[string][]header{
		"a huge frame":               {{kindControl, 0, maxPayload + 1}},
		"an empty frame":             {{kindData, 1, 0}},
		"an ID that is still in use": {{kindOpen, 1, 0}, {kindReset, 1, 0}, {kindOpen, 1, 0}},
		"an ID of the other end":     {{kindOpen, 2, 0}},
		"data past the window":       {{kindOpen, 1, 0}, data, data, data},
		"data after the end":         {{kindOpen, 1, 0}, {kindEnd, 1, 0}, data},
		"a frame of the server":      {{kindBusy, 0, 1}},
		"an unknown frame":           {{kindOpen, 1, 0}, {200, 1, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			onLink(t, smallBudget, func(t *testing.T, l link) {
				for _, h := range frames {
					var payload []byte
					if h == data {
						payload = make([]byte, h.value)
					}
					_ = l.main.client.sender.send(t.Context(), h, payload) // it may be cut short
				}
				if _, err := io.ReadAll(l.main.server.Control()); !errors.As(err, new(protocolError)) {
					t.Errorf("the link ended with %v", err)
				}
			})
		})
	}
}

func TestPeerThatDoesNotReadItsAnswersIsDisconnected(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		opened, _ := l.open()
		write(t, l.main.server.Control(), []byte("nobody reads this, so the client stops reading"))
		synctest.Wait()
		for i := 0; i < 3*maxQueued/headerSize && l.main.server.alive.Err() == nil; i++ {
			_ = l.main.client.sender.send(t.Context(), header{kindMove, opened.id, 7}, nil)
		}
		assertReads(t, l.main.server.Control(), nil, errNotReading)
		must(t, l.main.client.Control().Close())
	})
}
