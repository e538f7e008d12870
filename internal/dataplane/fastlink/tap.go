package fastlink

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"
)

// A frame's header, by yamux's specification.
const (
	headerSize = 12

	typeData, typeWindowUpdate, typePing = 0, 1, 2
	flagSYN, flagFIN, flagRST            = 1, 4, 8
)

// yamux sizes windows by the round trip of a ping. On a low-latency link under load, waiting for
// a CPU takes longer than that, so each ping is delayed to allow for it.
const schedulingDelay = 2 * time.Millisecond

const (
	// Enough for a key exchange and a few dozen certificates.
	maxLoginBytes = 128 << 10
	// After a reset, the reader gets this long to read what arrived before it.
	drainTimeout = 250 * time.Millisecond
)

type header [headerSize]byte

func (h *header) kind() byte           { return h[1] }
func (h *header) has(flag uint16) bool { return binary.BigEndian.Uint16(h[2:])&flag != 0 }
func (h *header) stream() uint32       { return binary.BigEndian.Uint32(h[4:]) }
func (h *header) length() uint32       { return binary.BigEndian.Uint32(h[8:]) }
func (h *header) ofStream() bool       { return h.kind() == typeData || h.kind() == typeWindowUpdate }
func (h *header) set(flag byte)        { h[3] |= flag }

// A tap watches the frames that yamux reads and writes, because the library does not report
// how much a stream has buffered, and reports a reset only to the stream's reader.
type tap struct {
	net.Conn
	session *Session

	header header
	unread []byte // of the header
	body   uint32 // bytes of the frame that are still to come

	beforeLogin int64 // bytes received
}

var (
	errUntrusted = errors.New("the peer opened a stream before it had logged in")
	errLongLogin = errors.New("the peer sent more than a login needs")
	errReopened  = errors.New("the peer opened a stream that is already open")
)

func (t *tap) Read(p []byte) (int, error) {
	if len(t.unread) == 0 && t.body == 0 {
		if _, err := io.ReadFull(t.Conn, t.header[:]); err != nil {
			return 0, err
		}
		if err := t.inspect(&t.header); err != nil {
			return 0, err
		}
		t.unread = t.header[:]
	}
	if len(t.unread) > 0 {
		n := copy(p, t.unread)
		t.unread = t.unread[n:]
		return n, nil
	}
	n, err := t.Conn.Read(p[:min(uint64(len(p)), uint64(t.body))])
	t.body -= uint32(n)
	return n, err
}

func (t *tap) inspect(h *header) error {
	s := t.session
	if h.kind() == typeData {
		t.body = h.length()
	}
	if !s.trusted.Load() {
		if err := t.limitBeforeLogin(h); err != nil {
			return err
		}
	}
	if !h.ofStream() {
		return nil
	}
	st, err := s.count(h, t.body)
	switch {
	case st == nil:
		return err
	case h.has(flagRST):
		t.reset(st, h)
	case h.has(flagFIN):
		st.complete.Store(true)
		if st.id == controlID {
			st.markGone()
		}
	}
	s.enforceBudget()
	return nil
}

// limitBeforeLogin bounds what a peer that has not logged in can make the process buffer. Headers
// count, because yamux stores each frame separately, however small.
func (t *tap) limitBeforeLogin(h *header) error {
	t.beforeLogin += headerSize + int64(t.body)
	if t.beforeLogin > maxLoginBytes {
		return errLongLogin
	}
	if h.ofStream() && h.stream() != controlID {
		return errUntrusted
	}
	return nil
}

// count adds a frame's bytes to its stream. It returns nil for a stream that has been removed.
func (s *Session) count(h *header, body uint32) (*Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.streams[h.stream()]
	if h.has(flagSYN) {
		if st != nil {
			return nil, errReopened
		}
		st = s.register(h.stream())
	}
	if st != nil && body > 0 {
		st.arrived(int64(body))
	}
	return st, nil
}

// reset lets what came before a reset still be read, such as the answer to the open or
// a server's reason for disconnecting. yamux drops that data unless the frame also has the FIN flag.
func (t *tap) reset(st *Stream, h *header) {
	h.set(flagFIN)
	if h.length() == codeDone && st.complete.Load() {
		st.markGone()
	} else {
		time.AfterFunc(drainTimeout, func() { st.markBroken(errReset) })
	}
}

// Write gets one whole frame at a time.
func (t *tap) Write(frame []byte) (int, error) {
	if h := (*header)(frame); h.kind() == typePing && h.has(flagSYN) {
		time.Sleep(schedulingDelay)
	} else if h.has(flagRST) {
		t.session.forgetRefused(h.stream())
	}
	n, err := t.Conn.Write(frame)
	if len(frame) > headerSize {
		t.session.enqueued(headerSize - len(frame))
	}
	return n, err
}

// Close wakes the writers that wait for the queue. It skips TLS's close_notify alert, which could block.
func (t *tap) Close() error {
	t.session.queueMu.Lock()
	t.session.closed = true
	t.session.queueMu.Unlock()
	t.session.drained.Broadcast()
	return t.session.conn.Close()
}
