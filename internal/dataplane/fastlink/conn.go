package fastlink

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// A peer gets this long to take the last frames and disconnect.
const lingerTimeout = 250 * time.Millisecond

// A Conn is one encrypted connection. Until it belongs to a Session it carries only its control stream, on which both ends log in.
type Conn struct {
	// Binding is the TLS channel binding. It is equal at both ends only if nobody intercepts the connection.
	Binding []byte

	raw       net.Conn
	tcp       stream.TCP
	encrypted *tls.Conn
	client    bool
	budget    int64
	sender    *sender

	// The control stream has no buffer, so a peer that has not logged in can make the process hold only one frame.
	controlReader *io.PipeReader
	controlWriter *io.PipeWriter

	peerWindow atomic.Int64
	session    atomic.Pointer[Session]

	alive context.Context
	end   context.CancelCauseFunc
	loops sync.WaitGroup

	bulkState // guarded by the session's lock
}

// Start performs the handshake over raw, whose socket is tcp. Closing raw aborts the handshake or ends the connection.
// budget is how many bytes a Session on it may buffer for slow readers.
func Start(raw net.Conn, tcp stream.TCP, client bool, budget int64) (*Conn, error) {
	batcher := &stream.Batcher{Conn: raw}
	encrypted, binding, err := encrypt(batcher, client)
	if err != nil {
		return nil, err
	}
	tcp.LimitUnsent(maxUnsent)
	c := &Conn{Binding: binding, raw: raw, tcp: tcp, encrypted: encrypted, client: client, budget: budget}
	c.controlReader, c.controlWriter = io.Pipe()
	c.alive, c.end = context.WithCancelCause(context.Background())
	c.sender = newSender(c.alive, c.fail, encrypted, batcher)
	c.peerWindow.Store(minWindow)
	c.sender.post(header{kind: kindHello, value: uint32(firstWindow(budget))})
	c.loops.Go(c.sender.run)
	c.loops.Go(func() {
		<-c.alive.Done()
		_ = raw.Close() // without TLS's close_notify alert, which could block
	})
	c.loops.Go(func() {
		c.fail(c.receive())
		if s := c.session.Load(); s != nil {
			s.lose(c)
		}
	})
	return c, nil
}

// fail ends the connection. It never blocks, and may be called under any lock.
func (c *Conn) fail(cause error) {
	c.end(cause)
	_ = c.controlWriter.CloseWithError(context.Cause(c.alive)) // the first cause, also if a later call gets here sooner
}

// receive never waits for a stream's reader, so that one stream cannot delay another.
func (c *Conn) receive() error {
	var encoded [headerSize]byte
	for c.alive.Err() == nil {
		if _, err := io.ReadFull(c.encrypted, encoded[:]); err != nil {
			return lost(err)
		}
		if err := c.handle(parseHeader(&encoded)); err != nil {
			return err
		}
	}
	return context.Cause(c.alive)
}

// lost hides io.EOF, because only a bye ends a connection cleanly.
func lost(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errLinkLost
	}
	return fmt.Errorf("%w: %w", errLinkLost, err)
}

func (c *Conn) handle(h header) error {
	switch h.kind {
	case kindHello:
		c.peerWindow.Store(min(max(int64(h.value), minWindow), maxWindow))
		return nil
	case kindControl:
		payload, err := c.readPayload(h)
		if err == nil {
			_, err = c.controlWriter.Write(payload)
			pool.Put(payload)
		}
		return err
	case kindBye:
		return io.EOF
	}
	s := c.session.Load()
	switch {
	case s == nil:
		return protocolError("it used the link before it had logged in")
	case h.kind == kindData:
		payload, err := c.readPayload(h)
		if err != nil {
			return err
		}
		return s.deliver(c, h.stream, payload)
	case h.kind == kindOpen:
		return s.opened(c, h.stream)
	case h.kind < kindOpen:
		return s.handleBulk(c, h)
	}
	return s.handleStream(h)
}

// readPayload returns a buffer of the pool. A small one has room for more, so that tiny frames can share it.
func (c *Conn) readPayload(h header) ([]byte, error) {
	const smallest = 512
	if h.value == 0 || h.value > maxPayload {
		return nil, protocolError(fmt.Sprintf("a frame has %d bytes", h.value))
	}
	payload := pool.Get(max(int(h.value), smallest))[:h.value]
	if _, err := io.ReadFull(c.encrypted, payload); err != nil {
		return nil, lost(err)
	}
	return payload, nil
}

// Control returns the control stream. Closing it closes the connection and, if that is a main one, its Session.
func (c *Conn) Control() net.Conn { return control{c.raw, c} }

type control struct {
	net.Conn // for its addresses
	conn     *Conn
}

func (c control) Read(p []byte) (int, error) { return c.conn.controlReader.Read(p) }

func (c control) Write(p []byte) (written int, err error) {
	for written < len(p) {
		part := p[written:min(len(p), written+smallPayload)]
		if err := c.conn.sender.send(c.conn.alive, header{kind: kindControl, value: uint32(len(part))}, part); err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}

// Close waits briefly for everything that was written to arrive. The main connection is the last, as its end resets every stream.
func (c control) Close() error {
	if s := c.conn.session.Load(); s != nil && s.main == c.conn {
		closeAll(s.detachAll()...)
	}
	closeAll(c.conn)
	return nil
}

func closeAll(conns ...*Conn) {
	linger, cancel := context.WithTimeout(context.Background(), lingerTimeout)
	defer cancel()
	for _, c := range conns {
		c.sender.post(header{kind: kindBye})
	}
	for _, c := range conns {
		select {
		case <-c.alive.Done():
		case <-linger.Done():
		}
		c.fail(net.ErrClosed)
		c.loops.Wait()
	}
}
