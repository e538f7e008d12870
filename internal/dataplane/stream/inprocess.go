package stream

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
)

// A unix socket has no reset. When both ends are in this process, as they are in a relay,
// they are connected by a socket pair with flags that distinguish a reset from a clean end.

// ownSockets has a *unixListener for each path. Like the paths, it belongs to the
// whole process.
var ownSockets sync.Map

type unixListener struct {
	net.Listener
	pairs  chan net.Conn
	closed <-chan struct{}
	forget func()
}

func newUnixListener(listener net.Listener, path string) *unixListener {
	closed := make(chan struct{})
	l := &unixListener{Listener: listener, pairs: make(chan net.Conn), closed: closed}
	l.forget = sync.OnceFunc(func() {
		ownSockets.CompareAndDelete(path, l)
		close(closed)
	})
	ownSockets.Store(path, l)
	return l
}

func (l *unixListener) Close() error {
	l.forget()
	return l.Listener.Close()
}

func (l *unixListener) acceptPairs(wg *sync.WaitGroup, serve func(net.Conn)) {
	for {
		select {
		case conn := <-l.pairs:
			wg.Go(func() { serve(conn) })
		case <-l.closed:
			return
		}
	}
}

func (l *unixListener) dial(ctx context.Context) (net.Conn, error) {
	a, b, err := socketPair()
	if err != nil {
		return nil, err
	}
	var aFinished, bFinished atomic.Bool
	select {
	case l.pairs <- pairedConn{b, &bFinished, &aFinished}:
		return pairedConn{a, &aFinished, &bFinished}, nil
	case <-l.closed:
		err = &net.OpError{Op: "dial", Net: "unix", Addr: l.Addr(), Err: syscall.ECONNREFUSED}
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	return nil, errors.Join(err, a.Close(), b.Close())
}

// A pairedConn reads as reset unless the other end was marked as finished before it closed.
type pairedConn struct {
	*net.UnixConn
	finished, otherFinished *atomic.Bool
}

func (c pairedConn) Read(p []byte) (int, error) {
	n, err := c.UnixConn.Read(p)
	if errors.Is(err, io.EOF) && !c.otherFinished.Load() {
		return n, syscall.ECONNRESET
	}
	return n, err
}
