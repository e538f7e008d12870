// Package fastlink carries the streams of a fast link over TLS 1.3. Streams start on the main connection. Busy ones continue on bulk
// connections, so that they are not bound by one socket's buffers, and do not delay the others. It authenticates nobody, and must not
// import SSH or the access policy.
package fastlink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// DefaultBudget is how many bytes a link buffers for slow readers.
const DefaultBudget = 128 << 20

var (
	errReset    = errors.New("reset by the other side")
	errLinkLost = errors.New("the connection under the link ended")
)

// A Session is one end of a link.
type Session struct {
	main     *Conn
	budget   stream.Budget
	accepted chan *Stream
	wanted   chan struct{}

	// mu guards the fields below, those of every Stream, and the bulkState of every Conn. Nothing blocks while it is held.
	mu       sync.Mutex
	streams  map[uint64]*Stream
	nextID   uint64
	buffered int64 // received, and not yet read
	ended    bool

	bulk         []*Conn
	placed       map[*Stream]struct{} // the streams that are busy, or not wholly on the main connection
	busy         int                  // how many of them send in bulk
	peerBusy     int
	sweeping     bool
	limitedUntil time.Time
}

// NewSession makes c the main connection of a link.
func NewSession(c *Conn) *Session {
	const backlog = 256
	s := &Session{
		main: c, budget: stream.Budget{Owner: "link", Bytes: c.budget}, accepted: make(chan *Stream, backlog), wanted: make(chan struct{}, 1),
		streams: map[uint64]*Stream{}, nextID: 2, placed: map[*Stream]struct{}{},
	}
	if c.client {
		s.nextID = 1
	}
	return s
}

// Trust lets the peer use the link. Until then, any frame but those of a login ends it.
func (s *Session) Trust() { s.main.session.Store(s) }

// Open does not wait for the peer.
func (s *Session) Open() (*Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.main.alive.Err() != nil {
		return nil, errLinkLost
	}
	st := s.newStream(s.nextID)
	s.nextID += 2
	s.main.sender.post(header{kind: kindOpen, stream: st.id})
	return st, nil
}

// Accept fails once the session has ended. The link stands still while many streams wait for it.
func (s *Session) Accept() (*Stream, error) {
	select {
	case st := <-s.accepted:
		return st, nil
	case <-s.main.alive.Done():
		return nil, errLinkLost
	}
}

func (s *Session) opened(on *Conn, id uint64) error {
	s.mu.Lock()
	if on != s.main || id%2 == s.nextID%2 || s.streams[id] != nil {
		s.mu.Unlock()
		return protocolError(fmt.Sprintf("it may not open stream %d", id))
	}
	st := s.newStream(id)
	s.mu.Unlock()
	select {
	case s.accepted <- st:
	case <-s.main.alive.Done():
	}
	return nil
}

// deliver takes over the payload's buffer.
func (s *Session) deliver(on *Conn, id uint64, payload []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.streams[id]
	switch {
	case st == nil || st.err != nil:
		pool.Put(payload)
		return nil
	case on != st.in || st.ended || int64(len(payload)) > st.inbox.credit:
		return protocolError(fmt.Sprintf("it may not send these bytes of stream %d", id))
	}
	s.buffered += int64(len(payload))
	st.inbox.add(payload)
	st.readable.Signal()
	s.enforceBudget()
	return nil
}

// handleStream ignores the frames of a stream that has ended here, as the peer may not know that yet.
func (s *Session) handleStream(h header) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.streams[h.stream]
	if st == nil || st.err != nil {
		return nil
	}
	switch h.kind {
	case kindEnd:
		st.ended = true
		st.readable.Signal()
	case kindClose:
		st.closedByPeer()
	case kindReset:
		st.breakOff(errReset)
	case kindCredit:
		st.unconfirmed -= int64(h.value)
		st.blocked = false
		st.writable.Broadcast()
	case kindBlocked:
		st.widenWindow()
	case kindMove:
		st.followMove(h.value)
	case kindMoved, kindStay:
		st.finishMove(h.kind == kindMoved)
	default:
		return protocolError(fmt.Sprintf("a frame is of the unknown kind %d", h.kind))
	}
	return nil
}

// lose resets the streams that depend on a connection that has ended. Every stream depends on the main one.
func (s *Session) lose(c *Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c != s.main {
		s.loseBulk(c)
		return
	}
	s.ended = true
	// This is breakOff with one timer for all, because each timer starts a goroutine, and thousands at once delay a revocation.
	var stopped []*Stream
	for _, st := range s.streams {
		if st.err == nil {
			st.stop(errLinkLost)
			stopped = append(stopped, st)
		}
	}
	time.AfterFunc(drainTimeout, func() {
		for _, st := range stopped {
			st.markBroken(errLinkLost)
		}
	})
	for _, bulk := range s.bulk {
		bulk.fail(context.Cause(c.alive))
	}
}

// enforceBudget runs for each frame that arrives, so the link stays within its budget however fast the peer sends.
// It also covers streams that nothing reads yet, such as those whose target is still being dialled.
func (s *Session) enforceBudget() {
	if s.buffered <= s.budget.Bytes {
		return
	}
	var backlogs []stream.Backlog
	for _, st := range s.streams {
		if st.inbox.size > 0 {
			backlogs = append(backlogs, stream.Backlog{Bytes: st.inbox.size, Since: st.inbox.waitingSince, Reset: st.abort})
		}
	}
	s.budget.Enforce(s.buffered, backlogs)
}
