package peering

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

type pipeEnd struct{ net.Conn }

func (pipeEnd) CloseWrite() error     { return nil }
func (p pipeEnd) Reset()              { _ = p.Close() }
func (pipeEnd) Gone() <-chan struct{} { return nil }

// A farReplica is the other end of one link.
type farReplica struct {
	offers     chan net.Conn
	dials      int
	leave, end context.CancelFunc
}

func link(t *testing.T, h *Hub) *farReplica {
	r, c := &farReplica{offers: make(chan net.Conn, 1)}, Carrier{}
	c.Alive, r.end = context.WithCancel(t.Context())
	c.Staying, r.leave = context.WithCancel(c.Alive)
	c.Open = func(_ context.Context, _ *sync.WaitGroup, request sshwire.Request, _ *stream.Early) (stream.Conn, error) {
		near, far := net.Pipe()
		context.AfterFunc(c.Alive, func() { far.Close() })
		if request.ForServices {
			r.offers <- far
		} else if r.dials++; c.Staying.Err() != nil {
			return nil, &stream.Refusal{Reason: "shutting down"}
		}
		return pipeEnd{near}, nil
	}
	go h.Keep("east", c)
	synctest.Wait()
	return r
}

func send(conn net.Conn, text string) {
	_, _ = io.WriteString(conn, text) // the Hub closes a stream that it refuses
	synctest.Wait()
}

func offerLine(name string) string {
	return `{"services":[{"namespace":"db","name":"` + name + `","ports":[{"port":80}]}]}` + "\n"
}

func newHub() *Hub {
	return New(Config{Links: sshclient.Config{Changed: func() {}}, Offers: new(latest.Value[map[string]service.Offer])})
}

func assertOffered(t *testing.T, h *Hub, want string) {
	t.Helper()
	if got := h.conf.Offers.Get()["east"].Services; len(got) != 1 || got[0].Name != want {
		t.Errorf("the offer is %v, want %s", got, want)
	}
}

func TestABadOfferLeavesTheLastOneInForceAndIsReported(t *testing.T) {
	for want, bad := range map[string]string{
		"no valid name": offerLine("a.b"), "too long": strings.Repeat(" ", 2*service.MaxOfferBytes), "EOF": strings.TrimSpace(offerLine("cut")),
	} {
		synctest.Test(t, func(t *testing.T) {
			h := newHub()
			far := link(t, h)
			conn := <-far.offers
			send(conn, offerLine("good")+bad)
			conn.Close()
			conn = <-far.offers
			assertOffered(t, h, "good")
			if sites, _ := h.Status(); !strings.Contains(sites[0].Error, want) {
				t.Errorf("the error is %q, want %q", sites[0].Error, want)
			}
			send(conn, offerLine("next"))
			assertOffered(t, h, "next")
		})
	}
}

func TestOneReplicasOfferCountsUntilThatLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHub()
		first, second := link(t, h), link(t, h)
		send(<-first.offers, offerLine("first"))
		send(<-second.offers, offerLine("second"))
		assertOffered(t, h, "first")
		first.leave()
		synctest.Wait()
		assertOffered(t, h, "second")
	})
}

func TestAStreamWaitsBrieflyForASiteThatIsMoving(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHub()
		dial := func() error {
			_, _, err := h.Dial(t.Context(), new(sync.WaitGroup), "east", address.Address{Host: "db", Port: 80}, nil)
			return err
		}
		old, next := link(t, h), make(chan *farReplica, 1)
		old.leave()
		if reach := h.Reach("east"); reach != LastResort {
			t.Errorf("a site that is leaving has the reach %d", reach)
		}
		time.AfterFunc(time.Second, func() { next <- link(t, h) })
		if err := dial(); err != nil || old.dials != 1 {
			t.Fatalf("got %v after %d dials of the old replica", err, old.dials)
		}

		old.end()
		(<-next).end()
		time.Sleep(reconnectWait)
		began := time.Now()
		if err := dial(); err == nil || time.Since(began) > 0 || h.Reach("east") != Unreachable {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
	})
}

func TestWhatASiteIsOfferedBeforeItAnnouncesItselfIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHub()
		h.noteOffered("east", service.Offer{Services: []service.Offered{{Namespace: "db", Name: "pg"}}})
		link(t, h)
		if sites, _ := h.Status(); len(sites[0].Offered) != 1 {
			t.Errorf("got %+v", sites)
		}
	})
}
