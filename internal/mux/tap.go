package mux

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

// yamux sizes windows by the round trip of a ping. On a near link under load, waiting for
// a core takes longer than that, so each ping is held back to allow for it.
const schedulingDelay = 2 * time.Millisecond

type header [headerSize]byte

func (h *header) kind() byte           { return h[1] }
func (h *header) has(flag uint16) bool { return binary.BigEndian.Uint16(h[2:])&flag != 0 }
func (h *header) stream() uint32       { return binary.BigEndian.Uint32(h[4:]) }
func (h *header) length() uint32       { return binary.BigEndian.Uint32(h[8:]) }

// A tap watches the frames that yamux reads and writes, as the library tells neither
// how much a stream has buffered nor, to anyone but its reader, that it was reset.
type tap struct {
	net.Conn
	session *Session

	header header
	unread []byte // of the header
	body   uint32 // bytes of the frame that are still to come
	opened bool   // the peer has opened a stream
}

var errUntrusted = errors.New("the peer opened a stream before it had logged in")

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
	if h.kind() != typeData && h.kind() != typeWindowUpdate {
		return nil
	}
	s := t.session
	if h.has(flagSYN) {
		if t.opened && !s.trusted.Load() {
			return errUntrusted
		}
		t.opened = true
	}
	s.mu.Lock()
	st := s.streams[h.stream()]
	if st == nil && h.has(flagSYN) {
		st = s.register(h.stream())
	}
	if h.kind() == typeData {
		if t.body = h.length(); st != nil {
			st.arrived(int64(t.body))
		}
	}
	s.mu.Unlock()

	switch {
	case st == nil:
	case h.has(flagRST) && h.length() == codeDone, h.has(flagFIN) && st.id == controlID:
		st.leave()
	case h.has(flagRST):
		st.breaks(errReset)
	}
	s.keepBudget()
	return nil
}

// Write gets one whole frame at a time.
func (t *tap) Write(frame []byte) (int, error) {
	if h := (*header)(frame); h.kind() == typePing && h.has(flagSYN) {
		time.Sleep(schedulingDelay)
	}
	n, err := t.Conn.Write(frame)
	if len(frame) > headerSize {
		t.session.enqueued(headerSize - len(frame))
	}
	return n, err
}

// Close skips TLS's farewell, which could block.
func (t *tap) Close() error {
	t.session.ended()
	return t.session.conn.Close()
}
