// Package fastlink carries the streams of a fast link: yamux over TLS 1.3, with windows
// that grow with the round-trip time and a budget for what is buffered. It authenticates
// nobody, and must not import SSH or the access policy.
package fastlink

import (
	"context"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// DefaultBudget is how many bytes a link buffers for slow readers.
const DefaultBudget = 128 << 20

const (
	minWindow, initialWindow, maxWindow = 256 << 10, 1 << 20, 32 << 20
	// Large writes wait while this much is queued, so that small messages are not delayed much.
	maxQueue = 1 << 20
	// A peer gets this long to take the last frames and disconnect.
	lingerTimeout = 250 * time.Millisecond
	// On a slow path one write can block for minutes while the kernel's buffer drains. The
	// caller's keepalives detect a dead peer.
	noWriteTimeout = 365 * 24 * time.Hour
)

// A Session is one end of a link.
type Session struct {
	// Binding is the TLS channel binding. It is equal at both ends only if nobody intercepts the connection.
	Binding []byte

	conn    net.Conn
	yamux   *yamux.Session
	control *Stream
	budget  stream.Budget
	trusted atomic.Bool

	buffered atomic.Int64 // received, and not yet read

	mu      sync.Mutex // guards streams
	streams map[uint32]*Stream

	queueMu sync.Mutex
	drained sync.Cond
	queued  int // written to streams, and not yet to conn
	closed  bool
}

// Start performs the handshake over conn. Closing conn aborts the handshake or ends the session.
func Start(conn net.Conn, client bool, budget int64) (*Session, error) {
	encrypted, binding, err := encrypt(conn, client)
	if err != nil {
		return nil, err
	}
	s := &Session{Binding: binding, conn: conn, budget: stream.Budget{Owner: "link", Bytes: budget}, streams: map[uint32]*Stream{}}
	s.drained.L = &s.queueMu
	// No single stream can use up the budget, however slow its reader is.
	windowLimit := uint32(max(minWindow, min(maxWindow, budget/4)))
	conf := &yamux.Config{
		AcceptBacklog: 1024, PingBacklog: 32, MaxIncomingStreams: math.MaxUint32,
		MeasureRTTInterval: 30 * time.Second, ConnectionWriteTimeout: noWriteTimeout,
		InitialStreamWindowSize: min(initialWindow, windowLimit), MaxStreamWindowSize: windowLimit,
		MaxMessageSize: stream.ChunkSize + headerSize, LogOutput: io.Discard,
	}
	start := yamux.Server
	if client {
		start = yamux.Client
	}
	s.yamux, err = start(&tap{Conn: encrypted, session: s}, conf, func() (yamux.MemoryManager, error) { return (*windows)(s), nil })
	if err != nil {
		return nil, err
	}
	if client {
		s.control, err = s.Open(context.Background())
	} else {
		s.control, err = s.Accept()
	}
	if err != nil {
		_ = s.yamux.Close()
		return nil, err
	}
	return s, nil
}

// Trust lets the peer open streams, and send more than a login needs. Until then, doing either ends the session.
func (s *Session) Trust() { s.trusted.Store(true) }

// Open does not wait for the peer.
func (s *Session) Open(ctx context.Context) (*Stream, error) { return s.adopt(s.yamux.OpenStream(ctx)) }

// Accept fails once the session has ended.
func (s *Session) Accept() (*Stream, error) { return s.adopt(s.yamux.AcceptStream()) }

func (s *Session) adopt(opened *yamux.Stream, err error) (*Stream, error) {
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.streams[opened.StreamID()] // the tap has already registered the streams that the peer opens
	if st == nil {
		st = s.register(opened.StreamID())
	}
	st.yamux = opened
	return st, nil
}

// register is called with s.mu held.
func (s *Session) register(id uint32) *Stream {
	st := &Stream{session: s, id: id, gone: make(chan struct{})}
	st.broken, st.markBroken = context.WithCancelCause(context.Background())
	s.streams[id] = st
	return st
}

// Control returns the first stream. Closing it ends the session.
func (s *Session) Control() net.Conn { return control{s.conn, s} }

type control struct {
	net.Conn // for its addresses
	session  *Session
}

func (c control) Read(p []byte) (int, error)  { return c.session.control.Read(p) }
func (c control) Write(p []byte) (int, error) { return c.session.control.Write(p) }

// Close ends the control stream after everything that is queued, and waits briefly for that to arrive.
func (c control) Close() error {
	s := c.session
	giveUp := time.AfterFunc(lingerTimeout, func() { _ = s.conn.Close() })
	defer giveUp.Stop()
	if s.control.CloseWrite() == nil {
		select {
		case <-s.yamux.CloseChan():
		case <-s.control.gone:
		}
	}
	return s.yamux.Close()
}

// windows lets a window grow only while readers keep up. A stream that is merely
// slow then slows its sender, and does not use up the budget.
type windows Session

func (w *windows) ReserveMemory(_ int, priority uint8) error {
	const newStream = 255
	if priority != newStream && w.buffered.Load() > w.budget.Bytes/4 {
		return errWindowLimit
	}
	return nil
}

func (w *windows) ReleaseMemory(int) {}
func (w *windows) Done()             {}

// enqueued counts bytes into the queue or, if negative, out of it.
func (s *Session) enqueued(bytes int) {
	s.queueMu.Lock()
	defer s.queueMu.Unlock()
	s.queued += bytes
	if bytes < 0 && s.queued <= maxQueue {
		s.drained.Signal()
	}
}

func (s *Session) awaitQueue() {
	s.queueMu.Lock()
	defer s.queueMu.Unlock()
	waited := false
	for ; s.queued > maxQueue && !s.closed; waited = true {
		s.drained.Wait()
	}
	if waited { // this writer may still block on its window, so the next one must be woken too
		s.drained.Signal()
	}
}
