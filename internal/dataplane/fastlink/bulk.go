package fastlink

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// MaxBulk is how many bulk connections a link may have. Further busy streams share them.
const MaxBulk = 16

const (
	// The client closes a bulk connection that no stream has used for this long.
	idleTimeout = 20 * time.Second
	sweepPeriod = time.Second
	// BufferLimited stays true for this long.
	hintLifetime = 10 * time.Minute
)

var errTooManyBulk = fmt.Errorf("a link may have %d bulk connections", MaxBulk)

type bulkState struct {
	number  uint32 // the start of its Binding, which both ends know; the main connection is 0
	usable  bool   // the peer has attached it too
	closing bool
	senders int // streams that send on it or are moving there; it has no meaning on the main connection
	usedAt  time.Time

	sampled   stream.Sending
	sampledAt time.Time
}

// Attach adds a bulk connection. Call it once the peer has logged in on that too.
func (s *Session) Attach(c *Conn) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	number := binary.BigEndian.Uint32(c.Binding)
	if len(s.bulk) >= MaxBulk {
		return errTooManyBulk
	} else if number == 0 || slices.ContainsFunc(s.bulk, func(other *Conn) bool { return other.number == number }) {
		return errors.New("the connection's number is taken")
	}
	c.session.Store(s)
	if s.ended || c.alive.Err() != nil {
		return errLinkLost
	}
	c.number, c.usedAt, c.sampledAt = number, time.Now(), time.Now()
	s.bulk = append(s.bulk, c)
	if c.client { // the server has attached it before it confirmed the login
		c.usable = true
		c.sender.post(header{kind: kindJoin})
	}
	s.scheduleSweep()
	return nil
}

// AwaitMissing returns how many more bulk connections the client should open, once that is more than none. It returns 0 if ctx ends first.
func (s *Session) AwaitMissing(ctx context.Context) int {
	for ctx.Err() == nil {
		s.mu.Lock()
		missing := s.needed() - len(s.bulk)
		s.mu.Unlock()
		if missing > 0 {
			return missing
		}
		select {
		case <-s.wanted:
		case <-ctx.Done():
		}
	}
	return 0
}

// needed is one connection for each busy stream. The two directions of a connection do not compete.
func (s *Session) needed() int { return min(MaxBulk, max(s.busy, s.peerBusy)) }

func (s *Session) demandChanged() {
	select {
	case s.wanted <- struct{}{}:
	default:
	}
}

func (s *Session) countBusy(change int) {
	s.busy += change
	if s.main.client {
		s.demandChanged()
	} else if s.busy <= MaxBulk {
		s.main.sender.post(header{kind: kindBusy, value: uint32(s.busy)})
	}
}

func (s *Session) handleBulk(on *Conn, h header) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case h.kind == kindJoin && !on.client:
		on.usable = true
	case h.kind == kindBusy && on.client:
		s.peerBusy = int(min(h.value, MaxBulk))
		s.demandChanged()
	case h.kind == kindLimited && on.client:
		s.limitedUntil = time.Now().Add(hintLifetime)
	default:
		return protocolError(fmt.Sprintf("it may not send a frame of kind %d here", h.kind))
	}
	return nil
}

var errBulkLost = errors.New("the bulk connection that carried the stream ended")

// loseBulk tells the peer over the main connection, as it may not have noticed.
func (s *Session) loseBulk(lost *Conn) {
	s.bulk = slices.DeleteFunc(s.bulk, func(c *Conn) bool { return c == lost })
	for st := range s.placed {
		if !st.survives(lost) {
			st.post(s.main, kindReset, 0)
			st.breakOff(errBulkLost)
		}
	}
	s.demandChanged()
}

// detachAll returns the bulk connections of a link that is being closed.
func (s *Session) detachAll() []*Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	for _, c := range s.bulk {
		c.closing = true
	}
	return slices.Clone(s.bulk)
}

func (s *Session) place(st *Stream) {
	s.placed[st] = struct{}{}
	s.scheduleSweep()
}

func (s *Session) scheduleSweep() {
	if !s.sweeping && !s.ended && len(s.placed)+len(s.bulk) > 0 {
		s.sweeping = true
		time.AfterFunc(sweepPeriod, s.sweep)
	}
}

// sweep returns quiet streams to the main connection, and closes idle bulk connections.
func (s *Session) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for st := range s.placed {
		st.in.usedAt, st.out.usedAt = now, now
		st.returnIfQuiet(now)
	}
	for _, c := range s.bulk {
		if c.client && !c.closing && c.senders == 0 && now.Sub(c.usedAt) > idleTimeout {
			c.closing = true
			c.sender.post(header{kind: kindBye})
		}
	}
	if s.sampleBuffers(now) {
		s.limitedUntil = now.Add(hintLifetime)
		if !s.main.client {
			s.main.sender.post(header{kind: kindLimited})
		}
	}
	s.sweeping = false
	s.scheduleSweep()
}
