package testbed

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"
)

// Backend is a server that lets a test see its side of each connection.
type Backend struct {
	// Addr is host:port, or the path of a unix socket.
	Addr string

	t testing.TB

	mu    sync.Mutex
	conns []*BackendConn
}

// BackendConn is the backend's side of one connection.
type BackendConn struct {
	t     testing.TB
	ended chan struct{}
	err   error // set before ended is closed
}

// StartBackend starts an echo server on a free loopback port.
func StartBackend(t testing.TB) *Backend {
	t.Helper()
	return Serve(t, Listen(t, "127.0.0.1:0"), Echo)
}

// Listen listens on host:port or on the path of a unix socket until the test ends.
func Listen(t testing.TB, addr string) net.Listener {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), networkOf(addr), addr)
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// Echo sends back what it reads, until the end of input.
func Echo(conn net.Conn) error {
	// Hiding the type avoids splice, which would blur a reset with other errors.
	_, err := io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
	return err
}

// Serve passes each connection to handle, and closes it when handle returns.
func Serve(t testing.TB, listener net.Listener, handle func(net.Conn) error) *Backend {
	b := &Backend{Addr: listener.Addr().String(), t: t}
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	workers.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			record := b.record()
			workers.Go(func() {
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				record.err = handle(conn)
				conn.Close()
				close(record.ended)
			})
		}
	})
	t.Cleanup(func() {
		listener.Close()
		cancel()
		workers.Wait()
	})
	return b
}

func (b *Backend) record() *BackendConn {
	b.mu.Lock()
	defer b.mu.Unlock()
	conn := &BackendConn{t: b.t, ended: make(chan struct{})}
	b.conns = append(b.conns, conn)
	return conn
}

// Accepted counts the connections so far.
func (b *Backend) Accepted() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.conns)
}

// Live counts the connections that have not ended.
func (b *Backend) Live() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	live := 0
	for _, conn := range b.conns {
		if !isClosed(conn.ended) {
			live++
		}
	}
	return live
}

// Last returns the newest connection. After a new stream's first echo, that is its far end.
func (b *Backend) Last() *BackendConn {
	b.t.Helper()
	Eventually(b.t, b.Addr+" has accepted a connection", func() bool { return b.Accepted() > 0 })
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.conns[len(b.conns)-1]
}

// WaitEnded waits for the connection to end and returns the handler's error. For Echo that is nil
// after a clean end of input, and ECONNRESET after a reset.
func (c *BackendConn) WaitEnded() error {
	c.t.Helper()
	Eventually(c.t, "the backend's side of the stream has ended", func() bool { return isClosed(c.ended) })
	return c.err
}
