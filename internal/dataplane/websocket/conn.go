// Package websocket carries a connection inside a WebSocket, so that SSH can pass HTTP proxies and load
// balancers. It authenticates nobody, and must not import SSH or the access policy.
package websocket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// Path is where a gateway accepts WebSockets.
const Path = "/ssh"

const (
	// Each end sends an empty message after this long without a write, so that no proxy takes the connection for idle.
	// Pings would not do: the library ends the connection if a pong waits 5 s behind other data.
	keepAlivePeriod = 5 * time.Second
	// The peer gets this long to answer a close frame.
	closeTimeout = 100 * time.Millisecond
	// The library's read returns only when the buffer is full or the frame is complete. With a
	// larger buffer, a slow path would look silent for so long that SSH's keepalives gave up on it.
	maxRead = 64 << 10
)

var (
	errCut  = fmt.Errorf("the connection ended without closing its WebSocket: %w", io.ErrUnexpectedEOF)
	errText = errors.New("the WebSocket carries a text message, and SSH needs binary ones")
)

// A conn is the concatenation of a WebSocket's binary messages. Unlike the library's NetConn, it closes
// promptly when the peer has stalled. It has no half-close, and cannot be used again after a deadline has passed.
type conn struct {
	net.Conn // the connection under the WebSocket, for its addresses and deadlines
	ws       *websocket.Conn
	batches  []*stream.Batcher // those under the WebSocket, from the top down
	closed   atomic.Bool

	readMu  sync.Mutex
	message io.Reader // the one that is being read, or nil
	readErr error

	writeMu   sync.Mutex
	keepAlive *time.Timer
}

func newConn(ws *websocket.Conn, under net.Conn, batches ...*stream.Batcher) *conn {
	ws.SetReadLimit(-1) // no message is held in memory
	c := &conn{Conn: under, ws: ws, batches: batches}
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.keepAlive = time.AfterFunc(keepAlivePeriod, func() { _, _ = c.Write(nil) })
	return c
}

// NetConn is for stream.TCPOf.
func (c *conn) NetConn() net.Conn { return c.Conn }

// Read returns io.EOF only if the peer closed the WebSocket.
func (c *conn) Read(p []byte) (n int, err error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	for n == 0 && len(p) > 0 && c.readErr == nil {
		n, err = c.readMessage(p[:min(len(p), maxRead)])
		c.readErr = explainReadError(err)
	}
	if c.closed.Load() {
		return 0, net.ErrClosed
	}
	return n, c.readErr
}

func (c *conn) readMessage(p []byte) (int, error) {
	if c.message == nil {
		kind, message, err := c.ws.Reader(context.Background())
		if err != nil {
			return 0, err
		}
		if kind != websocket.MessageBinary {
			return 0, errText
		}
		c.message = message
	}
	n, err := c.message.Read(p)
	if errors.Is(err, io.EOF) {
		c.message = nil
	} else if err != nil {
		return 0, err // the bytes of a failed read may still be masked
	}
	return n, nil
}

func explainReadError(err error) error {
	switch {
	case err == nil:
		return nil
	case websocket.CloseStatus(err) == websocket.StatusNormalClosure, websocket.CloseStatus(err) == websocket.StatusNoStatusRcvd:
		return io.EOF
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errCut
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return failure // without the library's account of where it was
	}
	return err
}

// Write sends one message.
func (c *conn) Write(p []byte) (int, error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	if c.closed.Load() {
		return 0, net.ErrClosed
	}
	for _, b := range c.batches {
		b.Hold()
	}
	err := c.ws.Write(context.Background(), websocket.MessageBinary, p)
	for _, b := range c.batches {
		if failure := b.Release(); err == nil {
			err = failure
		}
	}
	if err != nil {
		return 0, err
	}
	c.keepAlive.Reset(keepAlivePeriod)
	return len(p), nil
}

// Close tells the peer, unless that would take longer than closeTimeout.
func (c *conn) Close() error {
	if c.closed.Swap(true) {
		return net.ErrClosed
	}
	giveUp := time.AfterFunc(closeTimeout, func() { _ = c.Conn.Close() })
	defer giveUp.Stop()
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.keepAlive.Stop()
	_ = c.ws.Close(websocket.StatusNormalClosure, "") // it fails if the peer has gone, which is no concern of the caller
	_ = c.Conn.Close()
	return nil
}
