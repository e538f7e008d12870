package peering

// Offers travel on a stream of their own, one line of JSON for each. Each line replaces the one before.

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/retry"
)

const (
	// An offer is made again after this long although the table has not changed, for what the clock ends.
	offerPeriod = 5 * time.Second
	// Making or reading an offer is followed by a rest of so many times its duration, so that no site can occupy a core.
	restFactor = 4
)

// SendOffers tells a site what it is granted, now and after each change, until the stream or the login ends.
func (h *Hub) SendOffers(login *broker.Login, asked sshwire.Offer) {
	conn, err := asked.Accept()
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(login.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	wg.Go(func() {
		_, _ = conn.Read(make([]byte, 1)) // the site sends nothing, so this returns when the stream ends
		cancel()
	})
	wg.Go(func() {
		<-ctx.Done()
		conn.Reset()
	})

	var sent []byte
	for ctx.Err() == nil {
		changed := h.conf.TableChanged.Next()
		login.InTurn(func() {
			began := time.Now()
			offer, admitted := login.Offer()
			encoded := append(offer.Encode(), '\n')
			rest := restFactor * time.Since(began)
			if admitted && !bytes.Equal(encoded, sent) { // a login that is ending must not withdraw the Services
				sent = encoded
				h.noteOffered(login.User(), offer)
				timeout := time.AfterFunc(sshwire.FailoverTimeout, cancel) // the user's other logins wait for their turn
				defer timeout.Stop()
				_, _ = conn.Write(encoded) // if this fails, so does the read
			}
			retry.Sleep(ctx, rest)
		})
		await(ctx, changed, offerPeriod)
	}
}

func (h *Hub) noteOffered(name string, offer service.Offer) {
	h.update(func() {
		s := h.site(name)
		s.offered, s.offeredAt = offer, time.Now()
	})
}

var errNoOffers = errors.New("its gateway is of a release that makes no offers")

// followOffer receives a site's offers over one link. It returns when that has ended, or the site makes none.
func (h *Hub) followOffer(name string, c *carrier) {
	var logLimit retry.LogLimiter
	for backoff := (retry.Backoff{}); ; {
		err := h.receiveOffers(c)
		if refusal, ok := errors.AsType[*stream.Refusal](err); ok && refusal.Code == stream.Unsupported {
			h.update(func() { c.offerErr = errNoOffers })
			return
		}
		if !backoff.Wait(c.Alive) {
			return
		}
		h.update(func() { c.offerErr = err })
		if logLimit.Allow(err) {
			h.conf.Links.Log.Info("no offer from a peer; its last one stays in force", "peer", name, "cause", clip(err))
		}
	}
}

func (h *Hub) receiveOffers(c *carrier) error {
	var held sync.WaitGroup
	defer held.Wait()
	conn, err := c.Open(c.Alive, &held, sshwire.Request{ForServices: true}, nil)
	if err != nil {
		return err
	}
	defer conn.Reset()
	defer context.AfterFunc(c.Alive, conn.Reset)()
	lines := bufio.NewScanner(conn)
	lines.Buffer(nil, service.MaxOfferBytes+len("\n"))
	lines.Split(wholeLines)
	for lines.Scan() {
		began := time.Now()
		if c.Delivered != nil {
			c.Delivered(len(lines.Bytes()))
		}
		offer, err := service.DecodeOffer(lines.Bytes())
		if err != nil {
			return err
		}
		h.update(func() { c.offer, c.offerErr = &offer, nil })
		retry.Sleep(c.Alive, restFactor*time.Since(began))
	}
	return cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
}

// wholeLines drops a line that the end of the stream has cut short.
func wholeLines(data []byte, _ bool) (advance int, line []byte, err error) {
	return bufio.ScanLines(data, false)
}
