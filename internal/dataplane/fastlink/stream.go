package fastlink

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// After a reset, the reader gets this long to read what arrived before it.
const drainTimeout = 250 * time.Millisecond

var errPeerClosed = errors.New("the other side reads no more")

// A Stream is one end of a stream over a Session. The caller must Close or Reset it. Only one goroutine at a time may write.
type Stream struct {
	session *Session
	id      uint64

	gone       chan struct{}
	broken     context.Context
	markBroken context.CancelCauseFunc

	// The session's lock guards the fields below.
	readable, writable sync.Cond
	err                error // once it is set, no frame of the stream is sent or taken any more

	inbox inbox
	ended bool // the peer has sent all its data

	unconfirmed int64 // sent, less the credit that has come back
	blocked     bool  // the peer has been told that the credit is used up
	writing     bool  // a Write is in progress
	finished    bool  // the end has been sent

	placement
}

// newStream is called with the lock held.
func (s *Session) newStream(id uint64) *Stream {
	window := firstWindow(s.budget.Bytes)
	st := &Stream{
		session: s, id: id, gone: make(chan struct{}),
		inbox: inbox{window: window, credit: window}, placement: placement{in: s.main, out: s.main},
	}
	st.broken, st.markBroken = context.WithCancelCause(context.Background())
	st.readable.L, st.writable.L = &s.mu, &s.mu
	s.streams[id] = st
	return st
}

// Await implements stream.Awaiter.
func (st *Stream) Await() { _, _ = st.Read(nil) }

// Read returns io.EOF only if the peer really ended the stream. What arrived before a reset can still be read.
func (st *Stream) Read(p []byte) (int, error) {
	s := st.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for st.inbox.size == 0 {
		if st.ended {
			return 0, io.EOF
		} else if st.err != nil {
			return 0, st.err
		}
		st.readable.Wait()
	}
	n := st.inbox.take(p)
	s.buffered -= int64(n)
	st.returnCredit(int64(n))
	return n, nil
}

func (st *Stream) Write(p []byte) (written int, err error) {
	s := st.session
	s.mu.Lock()
	defer s.mu.Unlock()
	st.writing = true
	defer func() { st.writing = false }()
	for written < len(p) {
		if len(p)-written > smallPayload {
			st.countLoad(min(len(p)-written, maxPayload))
		}
		credit, err := st.awaitCredit()
		if err != nil {
			return written, err
		}
		part, out := p[written:][:min(int64(len(p)-written), maxPayload, credit)], st.out
		st.unconfirmed += int64(len(part))
		st.sending = true
		s.mu.Unlock()
		err = out.sender.send(st.broken, header{kindData, st.id, uint32(len(part))}, part)
		s.mu.Lock()
		st.sending = false
		if err != nil {
			st.resetWith(errLinkLost) // no end may follow a gap
			return written, st.err
		}
		written += len(part)
	}
	return written, nil
}

// awaitCredit returns how many bytes may be sent, once that is more than none and the stream is not moving.
func (st *Stream) awaitCredit() (int64, error) {
	for {
		credit := st.session.main.peerWindow.Load() - st.unconfirmed
		switch {
		case st.err != nil || st.finished:
			return 0, cmp.Or(st.err, io.ErrClosedPipe)
		case st.next != nil:
		case credit > 0:
			return credit, nil
		case !st.blocked:
			st.blocked = true
			st.post(st.out, kindBlocked, 0)
		}
		st.writable.Wait()
	}
}

func (st *Stream) post(on *Conn, what kind, value uint32) { on.sender.post(header{what, st.id, value}) }

// CloseWrite implements stream.Conn.
func (st *Stream) CloseWrite() error {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	st.finish()
	return st.err
}

// finish sends the end after all data, and so on the same connection.
func (st *Stream) finish() {
	for st.next != nil && !st.writing {
		st.writable.Wait()
	}
	if st.writing { // its data would be cut short
		st.resetWith(net.ErrClosed)
	}
	if st.err == nil && !st.finished {
		st.finished = true
		st.post(st.out, kindEnd, 0)
	}
}

// Close lets the peer read what is left.
func (st *Stream) Close() error {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	st.finish()
	if st.err == nil {
		st.post(st.out, kindClose, 0)
	}
	st.forget(net.ErrClosed)
	return nil
}

// Reset implements stream.Conn. It never blocks.
func (st *Stream) Reset() {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	st.resetWith(net.ErrClosed)
	st.forget(net.ErrClosed)
}

// resetWith sends the reset after the data, so that the peer can read a last message.
func (st *Stream) resetWith(cause error) {
	if st.err != nil {
		return
	}
	if st.next == nil && st.out.alive.Err() == nil {
		st.post(st.out, kindReset, 0)
	} else {
		st.post(st.session.main, kindReset, 0)
	}
	st.breakOff(cause)
}

// abort resets a stream whose owner does not expect it.
func (st *Stream) abort(cause error) {
	st.resetWith(cause)
	st.forget(cause)
	st.markBroken(cause)
}

// breakOff stops the stream, and tells its owner even if that is not reading.
func (st *Stream) breakOff(cause error) {
	if st.err != nil {
		return
	}
	st.stop(cause)
	if !errors.Is(cause, net.ErrClosed) {
		time.AfterFunc(drainTimeout, func() { st.markBroken(cause) })
	}
}

func (st *Stream) closedByPeer() {
	if !st.ended {
		st.breakOff(errReset)
		return
	}
	st.stop(errPeerClosed)
	close(st.gone)
}

func (st *Stream) stop(cause error) {
	st.err = cmp.Or(st.err, cause)
	st.unplace()
	st.readable.Broadcast()
	st.writable.Broadcast()
}

// forget drops what has not been read, so a later Read must not report a clean end.
func (st *Stream) forget(cause error) {
	st.stop(cause)
	st.ended = false
	st.session.buffered -= st.inbox.size
	st.inbox.drop()
	if st.session.streams[st.id] == st {
		delete(st.session.streams, st.id)
	}
	if st.sending {
		st.markBroken(cause) // ends its wait for the connection
	}
}

// Holds implements stream.Holder.
func (st *Stream) Holds() int64 {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	return st.inbox.size
}

// Gone implements stream.Conn.
func (st *Stream) Gone() <-chan struct{} { return st.gone }

// Broken implements stream.Breaker.
func (st *Stream) Broken() context.Context { return st.broken }
