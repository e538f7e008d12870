package fastlink

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

const bulkSize = 8 << 20

func (l link) assertMissing(want int) {
	l.t.Helper()
	ctx, cancel := context.WithTimeout(l.t.Context(), time.Millisecond)
	defer cancel()
	synctest.Wait()
	if got := l.client.AwaitMissing(ctx); got != want {
		l.t.Errorf("%d bulk connections are missing, want %d", got, want)
	}
}

// carried returns how many bytes the client writes on a connection during f.
func carried(p *pipe, f func()) int64 {
	before := p.uploaded.Load()
	f()
	synctest.Wait()
	return p.uploaded.Load() - before
}

func TestEachBusyStreamAsksForAConnectionAndSmallOnesDoNot(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		opened, accepted := l.open()
		for range 2 * busyLoad / smallPayload {
			pass(t, opened, accepted, smallPayload)
		}
		l.assertMissing(0)
		pass(t, opened, accepted, bulkSize)
		l.assertMissing(1)
		for i := range MaxBulk + 1 {
			opened, accepted := l.open()
			pass(t, accepted, opened, usualWindow)
			l.assertMissing(min(i+1, MaxBulk))
		}
		l.addBulk()
		l.assertMissing(MaxBulk - 1)
		time.Sleep(10 * time.Second)
		l.assertMissing(0)
	})
}

func TestBusyStreamsSpreadOverBulkConnectionsAndSmallOnesStay(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		first, second, small := [2]*Stream{}, [2]*Stream{}, [2]*Stream{}
		first[0], first[1] = l.open()
		second[0], second[1] = l.open()
		small[0], small[1] = l.open()
		assertCarries := func(p *pipe, ends [2]*Stream, size int) {
			t.Helper()
			if got := carried(p, func() { pass(t, ends[0], ends[1], size) }); got < int64(size)*3/4 {
				t.Errorf("the connection carried %d of %d bytes", got, size)
			}
		}
		assertCarries(l.main, first, bulkSize)
		one := l.addBulk()
		assertCarries(one, first, bulkSize)
		assertCarries(one, second, bulkSize)
		two := l.addBulk()
		assertCarries(two, second, bulkSize)
		assertCarries(one, first, bulkSize)
		assertCarries(l.main, small, 64<<10)
	})
}

func TestIdleBulkConnectionIsClosedAndItsStreamGoesOn(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		opened, accepted := l.open()
		bulk := l.addBulk()
		for range 3 {
			pass(t, opened, accepted, bulkSize)
			pass(t, accepted, opened, bulkSize)
			time.Sleep(idleTimeout)
			must(t, context.Cause(bulk.client.alive))
		}
		assertReads(t, bulk.server.Control(), nil, nil)
		pass(t, opened, accepted, bulkSize)
		pass(t, accepted, opened, bulkSize)
	})
}

func TestStalledStreamSurvivesTheCloseOfItsBulkConnection(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		opened, accepted := l.open()
		bulk, sent := l.addBulk(), random(bulkSize)
		go func() { _, _ = accepted.Write(sent); _ = accepted.Close() }()
		assertReads(t, bulk.server.Control(), nil, nil)
		assertReads(t, opened, sent, nil)
	})
}

func TestStreamThatLosesItsBulkConnectionIsResetAndNoOther(t *testing.T) {
	for name, upload := range map[string]bool{"upload": true, "download": false} {
		t.Run(name, func(t *testing.T) {
			onLink(t, DefaultBudget, func(t *testing.T, l link) {
				from, to := l.open()
				otherFrom, otherTo := l.open()
				if !upload {
					from, to, otherFrom, otherTo = to, from, otherTo, otherFrom
				}
				lost := l.addBulk()
				pass(t, from, to, bulkSize)
				l.addBulk()
				pass(t, otherFrom, otherTo, bulkSize)

				lost.Close()
				_ = from.CloseWrite() // the end is lost with the connection
				for _, end := range []*Stream{from, to} {
					if _, err := io.ReadAll(end); !errors.Is(err, errBulkLost) && !errors.Is(err, errReset) {
						t.Errorf("the stream ended with %v", err)
					}
					<-end.Broken().Done()
				}
				pass(t, otherFrom, otherTo, bulkSize)
			})
		})
	}
}

func TestStreamStaysWhereItIsIfThePeerHasGivenUpTheConnection(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		opened, accepted := l.open()
		bulk := l.addBulk()
		l.server.detachAll()
		if got := carried(bulk, func() { pass(t, opened, accepted, bulkSize) }); got > 0 {
			t.Errorf("the connection carried %d bytes", got)
		}
	})
}

func TestClosingALinkDeliversWhatWasWrittenAndClosesEveryConnection(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		opened, accepted := l.open()
		bulk := l.addBulk()
		pass(t, opened, accepted, bulkSize)
		write(t, opened, []byte("last message"))
		must(t, opened.Close())
		must(t, l.main.client.Control().Close())
		assertReads(t, accepted, []byte("last message"), nil)
		assertReads(t, bulk.server.Control(), nil, nil)
		assertReads(t, l.main.server.Control(), nil, nil)
	})
}

func TestConnectionPastTheLimitIsRefused(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		for range MaxBulk {
			l.addBulk()
		}
		if err := l.server.Attach(connect(t, DefaultBudget).server); !errors.Is(err, errTooManyBulk) {
			t.Errorf("got %v", err)
		}
	})
}

func TestStreamThatWasMovingToAConnectionThatClosesGoesOn(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		opened, accepted := l.open()
		bulk := l.addBulk()
		pass(t, accepted, opened, busyLoad-2*smallPayload)
		write(t, l.main.server.Control(), []byte{0}) // the move waits behind this, until it is read
		sent := random(bulkSize)
		go func() { _, _ = accepted.Write(sent); _ = accepted.Close() }()
		time.AfterFunc(time.Second, func() {
			_ = bulk.client.Control().Close()
			synctest.Wait()
			_, _ = l.main.client.Control().Read(make([]byte, 1))
		})
		assertReads(t, opened, sent, nil)
	})
}

func TestResponseArrivesAlthoughTheConnectionOfTheFinishedRequestCloses(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		opened, accepted := l.open()
		bulk := l.addBulk()
		pass(t, opened, accepted, bulkSize)
		must(t, opened.CloseWrite())
		assertReads(t, accepted, nil, nil)
		write(t, l.main.server.Control(), []byte{0}) // the response waits behind this, until it is read
		write(t, accepted, []byte("response"))
		must(t, errors.Join(accepted.Close(), bulk.server.Control().Close()))
		synctest.Wait()
		_, err := l.main.client.Control().Read(make([]byte, 1))
		must(t, err)
		assertReads(t, opened, []byte("response"), nil)
	})
}

func TestStreamWhoseMoveIsNeverAnsweredIsReset(t *testing.T) {
	onLink(t, DefaultBudget, func(t *testing.T, l link) {
		opened, _ := l.open()
		l.addBulk()
		write(t, l.main.server.Control(), []byte("nobody reads this, so no answer arrives"))
		if _, err := opened.Write(make([]byte, bulkSize)); !errors.Is(err, errMoveUnanswered) {
			t.Errorf("got %v", err)
		}
		must(t, l.main.client.Control().Close())
	})
}
