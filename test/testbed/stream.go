package testbed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Stream is the client's end of a connection that leads to a Backend.
type Stream struct {
	net.Conn

	t testing.TB
}

// NewStream closes conn when the test ends.
func NewStream(t testing.TB, conn net.Conn) *Stream {
	t.Cleanup(func() { conn.Close() })
	return &Stream{Conn: conn, t: t}
}

// Dial connects to host:port or to the path of a unix socket, waiting until something listens there.
func Dial(t testing.TB, addr string) *Stream {
	t.Helper()
	return NewStream(t, Retry(t, addr+" accepts connections", func() (net.Conn, error) {
		return TryDial(addr)
	}))
}

// TryDial makes one attempt to connect to host:port or to the path of a unix socket. The caller closes the connection.
func TryDial(addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return new(net.Dialer).DialContext(ctx, networkOf(addr), addr)
}

// Listening reports whether something accepts connections at addr.
func Listening(addr string) bool {
	conn, err := TryDial(addr)
	if err == nil {
		conn.Close()
	}
	// A server that accepts and resets at once can be quicker than the dial's return.
	return err == nil || errors.Is(err, syscall.ECONNRESET)
}

// Echo sends a fresh message and checks that it comes back.
func (s *Stream) Echo() error {
	// SSH channels have no deadlines.
	watchdog := time.AfterFunc(Patience, func() { s.Close() })
	defer watchdog.Stop()
	message := rand.Text() + "\n"
	if _, err := io.WriteString(s, message); err != nil {
		return err
	}
	reply := make([]byte, len(message))
	if _, err := io.ReadFull(s, reply); err != nil {
		return err
	}
	if string(reply) != message {
		return fmt.Errorf("sent %q and got %q back", message, reply)
	}
	return nil
}

// AssertAlive fails the test unless the stream echoes.
func (s *Stream) AssertAlive() {
	s.t.Helper()
	if err := s.Echo(); err != nil {
		s.t.Fatalf("the stream does not echo: %v", err)
	}
}

// CloseWrite half-closes the stream.
func (s *Stream) CloseWrite() error {
	return s.Conn.(interface{ CloseWrite() error }).CloseWrite()
}

// WaitClosed reads until the far side ends the stream, cleanly or not, and returns what it read.
func (s *Stream) WaitClosed() string {
	s.t.Helper()
	read := make(chan []byte, 1)
	go func() {
		rest, _ := io.ReadAll(s) // a reset ends the stream too
		read <- rest
	}()
	select {
	case rest := <-read:
		return string(rest)
	case <-time.After(Patience):
		s.t.Fatalf("the client's side of the stream is still open after %s", Patience)
		return ""
	}
}

func networkOf(addr string) string {
	if strings.HasPrefix(addr, "/") {
		return "unix"
	}
	return "tcp"
}
