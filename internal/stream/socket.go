package stream

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/postern-dev/postern/internal/address"
)

// DialTimeout bounds one attempt to connect.
const DialTimeout = 10 * time.Second

// A Socket is a TCP or unix connection as one end of a stream.
type Socket struct{ net.Conn }

// NewSocket adopts a connection. Until Close, any end of it is a reset, the
// death of this process included.
func NewSocket(conn net.Conn) Socket {
	s := Socket{conn}
	s.linger(0)
	return s
}

func (s Socket) linger(seconds int) {
	if tcp, ok := s.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(seconds)
	}
}

// CloseWrite implements Conn.
func (s Socket) CloseWrite() error { return s.Conn.(interface{ CloseWrite() error }).CloseWrite() }

// Close lets the kernel deliver what is left.
func (s Socket) Close() error {
	s.linger(-1)
	return s.Conn.Close()
}

// Reset implements Conn. It never blocks.
func (s Socket) Reset() { _ = s.Conn.Close() }

// Gone implements Conn.
func (s Socket) Gone() <-chan struct{} { return nil }

// Dial connects to an address, and resolves it if it is a name.
func Dial(ctx context.Context, to address.Address) (Socket, error) {
	network, target := to.Net()
	conn, err := (&net.Dialer{Timeout: DialTimeout}).DialContext(ctx, network, target)
	if err != nil {
		return Socket{}, err
	}
	return NewSocket(conn), nil
}

// Listen binds an address. For a socket it makes the folder, and takes over a
// file that a dead process left.
func Listen(ctx context.Context, on address.Address) (net.Listener, error) {
	network, local := on.Net()
	if on.Path != "" {
		if err := os.MkdirAll(filepath.Dir(on.Path), 0o700); err != nil {
			return nil, err
		}
		if info, err := os.Lstat(on.Path); err == nil && info.Mode().Type() == fs.ModeSocket {
			if conn, err := Dial(ctx, on); err == nil {
				_ = conn.Close()
			} else if errors.Is(err, syscall.ECONNREFUSED) {
				_ = os.Remove(on.Path)
			}
		}
	}
	return (&net.ListenConfig{}).Listen(ctx, network, local)
}

// Accept hands each connection to serve, on a goroutine of wg, until the
// listener is closed.
func Accept(listener net.Listener, wg *sync.WaitGroup, serve func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			wg.Go(func() { serve(conn) })
		case errors.Is(err, net.ErrClosed):
			return
		default: // such as no descriptors left, which passes
			time.Sleep(50 * time.Millisecond)
		}
	}
}
