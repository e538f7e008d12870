package fastlink

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

const controlID = 1

// The codes of a reset. They are part of the protocol.
const (
	codeBroken = 0
	codeDone   = 1 // after a clean end: the sender will read no more
)

var (
	errReset       = errors.New("reset by the other side")
	errLinkLost    = errors.New("the connection under the link ended")
	errWindowLimit = errors.New("the link has buffered too much for a window to grow")
)

// A Stream is one end of a stream over a Session. The caller must Close or Reset it.
type Stream struct {
	session *Session
	id      uint32

	gone       chan struct{}
	goneOnce   sync.Once
	broken     context.Context
	markBroken context.CancelCauseFunc
	// complete is set once the peer has really ended the stream. yamux also reports a
	// reset as an end: see tap.reset.
	complete atomic.Bool

	// Guarded by session.mu. yamux is set before the Stream is handed out.
	yamux        *yamux.Stream
	buffered     int64
	waitingSince time.Time // the last read, or the arrival of bytes in an empty buffer
}

// arrived is called with session.mu held.
func (st *Stream) arrived(bytes int64) {
	if st.buffered == 0 || bytes < 0 {
		st.waitingSince = time.Now()
	}
	st.buffered += bytes
	st.session.buffered.Add(bytes)
}

// Await implements stream.Awaiter.
func (st *Stream) Await() { _, _ = st.yamux.Read(nil) }

// Read returns io.EOF only if the peer really ended the stream.
func (st *Stream) Read(p []byte) (int, error) {
	n, err := st.yamux.Read(p)
	switch {
	case n > 0:
	case err == nil || err == io.EOF && st.complete.Load(): //nolint:errorlint // the error of a lost link wraps io.EOF
		return 0, err
	case err == io.EOF || errors.As(err, new(*yamux.StreamError)): //nolint:errorlint // as above
		return 0, cmp.Or(context.Cause(st.broken), errReset)
	default:
		return 0, errLinkLost
	}
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	if st.session.streams[st.id] == st {
		st.arrived(int64(-n))
	}
	return n, nil // the next read returns any error again
}

func (st *Stream) Write(p []byte) (int, error) {
	const small = 4 << 10
	if len(p) > small {
		st.session.awaitQueue()
	}
	n, err := st.yamux.Write(p)
	st.session.enqueued(n)
	return n, err
}

// CloseWrite implements stream.Conn.
func (st *Stream) CloseWrite() error { return st.yamux.CloseWrite() }

// Close lets the peer read what is left.
func (st *Stream) Close() error {
	st.forget()
	return errors.Join(st.yamux.CloseWrite(), st.yamux.ResetWithError(codeDone))
}

// Reset implements stream.Conn.
func (st *Stream) Reset() {
	st.forget()
	_ = st.yamux.ResetWithError(codeBroken)
}

// Holds implements stream.Holder.
func (st *Stream) Holds() int64 {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	return st.buffered
}

// Gone implements stream.Conn.
func (st *Stream) Gone() <-chan struct{} { return st.gone }

// Broken implements stream.Breaker.
func (st *Stream) Broken() context.Context { return st.broken }

func (st *Stream) markGone() { st.goneOnce.Do(func() { close(st.gone) }) }

func (st *Stream) forget() {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	if st.session.streams[st.id] == st {
		st.arrived(-st.buffered)
		delete(st.session.streams, st.id)
	}
}

// forgetRefused is for a stream that yamux itself resets, as its backlog is full.
// Such a stream is never accepted, so nothing else would remove it.
func (s *Session) forgetRefused(id uint32) {
	s.mu.Lock()
	st := s.streams[id]
	refused := st != nil && st.yamux == nil
	s.mu.Unlock()
	if refused {
		st.forget()
	}
}

// enforceBudget runs for each frame that arrives, so the link stays within its budget however fast the peer sends.
// It also covers streams that nothing reads yet, such as those whose target is still being dialled.
func (s *Session) enforceBudget() {
	if s.buffered.Load() <= s.budget.Bytes {
		return
	}
	var backlogs []stream.Backlog
	s.mu.Lock()
	total := s.buffered.Load()
	for _, st := range s.streams {
		if st.id != controlID && st.yamux != nil && st.buffered > 0 {
			backlogs = append(backlogs, stream.Backlog{Bytes: st.buffered, Since: st.waitingSince, Reset: st.abort})
		}
	}
	s.mu.Unlock()
	s.budget.Enforce(total, backlogs)
}

func (st *Stream) abort(cause error) {
	st.forget()
	st.markBroken(cause)
	go st.Reset() // Reset can block until the session ends, and the caller is the session's only reader
}
