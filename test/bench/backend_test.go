package bench

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

// messageSize is the size of every request and reply.
const messageSize = 64

// The first byte of a connection's first message says what the backend does next.
const (
	askReply  byte = iota // send the message back, and close
	askEcho               // send back whatever follows
	askSink               // read until the end of input
	askSource             // write until the end of input
)

// backend is the far end of every load. Unlike testbed.Backend, it keeps nothing for a connection.
type backend struct {
	addr string
	// received counts bulk bytes where they arrive: here in an upload, at the client in a download.
	received atomic.Int64
}

func startBackend(b *testing.B) *backend {
	server := &backend{}
	server.addr = serve(b, server.handle)
	return server
}

// handle leaves errors for the client to see.
func (s *backend) handle(conn *net.TCPConn) {
	message := make([]byte, messageSize)
	if _, err := io.ReadFull(conn, message); err != nil {
		return
	}
	switch message[0] {
	case askReply:
		_, _ = conn.Write(message)
	case askEcho:
		// Hiding the type avoids splice, with its two descriptors for each stream.
		_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 1<<10))
	case askSink:
		_ = discard(conn, &s.received)
	case askSource:
		ctx, stop := context.WithCancel(context.Background())
		var writer sync.WaitGroup
		writer.Go(func() { _ = flood(ctx, conn) })
		_, _ = conn.Read(message)
		stop()
		writer.Wait()
	}
}

// serve handles connections on a loopback port until the benchmark ends, and returns the address.
func serve(b *testing.B, handle func(*net.TCPConn)) string {
	ctx := b.Context()
	listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	var workers sync.WaitGroup
	workers.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			workers.Go(func() {
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				handle(conn.(*net.TCPConn))
			})
		}
	})
	b.Cleanup(func() {
		listener.Close()
		workers.Wait()
	})
	return listener.Addr().String()
}

var payload = make([]byte, 256<<10)

// flood writes until ctx ends, and then half-closes.
func flood(ctx context.Context, conn *net.TCPConn) error {
	for ctx.Err() == nil {
		if _, err := conn.Write(payload); err != nil {
			return err
		}
	}
	return conn.CloseWrite()
}

// discard counts what it reads until the end of input. With MSG_TRUNC, Linux skips the copy.
func discard(conn *net.TCPConn, count *atomic.Int64) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	buffer := make([]byte, 1<<20)
	var failure error
	err = raw.Read(func(fd uintptr) (done bool) {
		for {
			n, _, err := syscall.Recvfrom(int(fd), buffer, syscall.MSG_TRUNC)
			if errors.Is(err, syscall.EAGAIN) {
				return false
			}
			if n <= 0 {
				failure = err
				return true
			}
			count.Add(int64(n))
		}
	})
	return errors.Join(err, failure)
}
