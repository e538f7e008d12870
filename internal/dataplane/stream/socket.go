package stream

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
)

// DialTimeout bounds one attempt to connect.
const DialTimeout = 10 * time.Second

// A Socket is a TCP or unix connection as one end of a stream.
type Socket struct {
	net.Conn
	io     io.ReadWriter
	writer *writer
}

type writer struct {
	mu  sync.Mutex // held during a write
	err error      // of the first write that failed
}

// NewSocket wraps a connection. Unless Close is called, the other side sees a reset
// when it ends, even if this process is killed.
func NewSocket(conn net.Conn) Socket {
	s := Socket{conn, Direct(conn), &writer{}}
	s.linger(0)
	return s
}

func (s Socket) linger(seconds int) {
	if tcp, ok := s.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(seconds)
	}
}

func (s Socket) Write(p []byte) (int, error) {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	n, err := s.io.Write(p)
	s.writer.err = cmp.Or(s.writer.err, err)
	return n, err
}

// Read returns io.EOF only if the other side really ended the stream. The kernel
// reports a reset only once: if a write receives that error, the read sees EOF.
func (s Socket) Read(p []byte) (int, error) {
	n, err := s.io.Read(p)
	return n, s.explainEnd(err)
}

func (s Socket) explainEnd(err error) error {
	if tcp, ok := s.Conn.(*net.TCPConn); !ok || !errors.Is(err, io.EOF) || !disconnected(tcp) {
		return err
	}
	s.writer.mu.Lock() // no write blocks any more
	defer s.writer.mu.Unlock()
	if failure := s.writer.err; failure != nil && !errors.Is(failure, syscall.EPIPE) { // EPIPE follows a clean end
		return failure
	}
	return err
}

// CloseWrite implements Conn.
func (s Socket) CloseWrite() error {
	s.finish()
	return s.Conn.(interface{ CloseWrite() error }).CloseWrite()
}

func (s Socket) finish() {
	if paired, ok := s.Conn.(pairedConn); ok {
		paired.finished.Store(true)
	}
}

// Close lets the kernel deliver what is left.
func (s Socket) Close() error {
	s.finish()
	s.linger(-1)
	return s.Conn.Close()
}

// Reset implements Conn. It never blocks.
func (s Socket) Reset() { _ = s.Conn.Close() }

// Gone implements Conn.
func (s Socket) Gone() <-chan struct{} { return nil }

// Dial connects to an address, and resolves it if it is a name.
func Dial(ctx context.Context, to address.Address) (Socket, error) {
	conn, err := dial(ctx, to)
	if err != nil {
		return Socket{}, err
	}
	return NewSocket(conn), nil
}

func dial(ctx context.Context, to address.Address) (net.Conn, error) {
	if own, ok := ownSockets.Load(to.Path); ok {
		return own.(*unixListener).dial(ctx)
	}
	network, target := to.Net()
	return (&net.Dialer{Timeout: DialTimeout}).DialContext(ctx, network, target)
}

// Listen binds an address. For a unix socket it creates the folder, and replaces a
// socket file that a dead process left behind. Serve the listener with Accept.
func Listen(ctx context.Context, on address.Address) (net.Listener, error) {
	network, local := on.Net()
	if _, own := ownSockets.Load(on.Path); on.Path != "" && !own {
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
	listener, err := (&net.ListenConfig{}).Listen(ctx, network, local)
	if err != nil || on.Path == "" {
		return listener, err
	}
	return newUnixListener(listener, on.Path), nil
}

// Accept hands each connection to serve, on a goroutine of wg, until the
// listener is closed.
func Accept(listener net.Listener, wg *sync.WaitGroup, serve func(net.Conn)) {
	if own, ok := listener.(*unixListener); ok {
		wg.Go(func() { own.acceptPairs(wg, serve) })
	}
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			wg.Go(func() { serve(conn) })
		case errors.Is(err, net.ErrClosed):
			return
		default: // a temporary error, such as running out of descriptors
			time.Sleep(50 * time.Millisecond)
		}
	}
}
