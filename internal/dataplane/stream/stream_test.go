package stream_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// socketPath is short, as that of a socket must be.
func socketPath(t *testing.T) address.Address {
	dir, err := os.MkdirTemp("", "stream")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return address.Address{Path: dir + "/socket"}
}

var loopback = address.Address{Host: "127.0.0.1"}

// connect returns both ends of a connection.
func connect(t *testing.T, on address.Address) (dialled, accepted stream.Socket) {
	t.Helper()
	listener, err := stream.Listen(t.Context(), on)
	must(t, err)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer listener.Close()
	conns := make(chan net.Conn, 1)
	wg.Go(func() { stream.Accept(listener, &wg, func(conn net.Conn) { conns <- conn }) })
	if tcp, ok := listener.Addr().(*net.TCPAddr); ok {
		on.Port = tcp.AddrPort().Port()
	}
	dialled, err = stream.Dial(t.Context(), on)
	must(t, err)
	accepted = stream.NewSocket(<-conns)
	for _, end := range []stream.Socket{dialled, accepted} {
		must(t, end.SetDeadline(time.Now().Add(30*time.Second)))
		t.Cleanup(end.Reset)
	}
	return dialled, accepted
}

type meter struct{ sent, received int }

func (m *meter) Sent(bytes int)     { m.sent += bytes }
func (m *meter) Received(bytes int) { m.received += bytes }

// join returns the outer ends of a stream, and a function that waits for its end.
func join(ctx context.Context, t *testing.T, m *meter) (client, target stream.Socket, wait func() error) {
	client, near := connect(t, loopback)
	far, target := connect(t, loopback)
	ended := make(chan error, 1)
	go func() { ended <- stream.Join(ctx, near, far, m) }()
	return client, target, func() error { return <-ended }
}

func sendAndHalfClose(t *testing.T, from, to stream.Socket, text string) {
	t.Helper()
	_, err := io.WriteString(from, text)
	must(t, errors.Join(err, from.CloseWrite()))
	if got, err := io.ReadAll(to); string(got) != text || err != nil {
		t.Fatalf("got %q, %v; want %q and a clean end", got, err, text)
	}
}

func assertReset(t *testing.T, end stream.Socket) {
	t.Helper()
	if _, err := io.ReadAll(end); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the stream ended with %v, want a reset", err)
	}
}

func TestHalfClosePassesAndTheReplyArrives(t *testing.T) {
	var m meter
	client, target, wait := join(t.Context(), t, &m)
	sendAndHalfClose(t, client, target, "question")
	sendAndHalfClose(t, target, client, "answer")
	if err := wait(); err != nil || m != (meter{8, 6}) {
		t.Errorf("got %v and %+v", err, m)
	}
}

func TestResetOfOneSideReachesTheOther(t *testing.T) {
	client, target, wait := join(t.Context(), t, &meter{})
	target.Reset()
	assertReset(t, client)
	if wait() == nil {
		t.Error("the stream counts as complete")
	}
}

func TestEndOfTheContextResetsBothSides(t *testing.T) {
	ctx, end := context.WithCancelCause(t.Context())
	client, target, wait := join(ctx, t, &meter{})
	revoked := errors.New("revoked")
	end(revoked)
	assertReset(t, client)
	assertReset(t, target)
	if err := wait(); !errors.Is(err, revoked) {
		t.Errorf("got %v, want the context's cause", err)
	}
}

func TestReadReportsAResetThatAWriteReceivedFirst(t *testing.T) {
	here, there := connect(t, loopback)
	there.Reset()
	for err := error(nil); err == nil; {
		_, err = here.Write(make([]byte, 1024))
	}
	assertReset(t, here)
}

func TestAnswerIsCompleteThoughItsSenderStoppedReading(t *testing.T) {
	here, there := connect(t, loopback)
	_, err := io.WriteString(there, "no")
	must(t, errors.Join(err, there.Close()))
	for err == nil {
		_, err = here.Write([]byte("?"))
	}
	if got, err := io.ReadAll(here); string(got) != "no" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestUnixSocketWithinTheProcessTellsAResetFromACleanEnd(t *testing.T) {
	dialled, accepted := connect(t, socketPath(t))
	sendAndHalfClose(t, dialled, accepted, "question")
	accepted.Reset()
	assertReset(t, dialled)

	dialled, accepted = connect(t, socketPath(t))
	dialled.Reset()
	assertReset(t, accepted)

	dialled, accepted = connect(t, socketPath(t))
	must(t, dialled.Close())
	_, err := io.ReadAll(accepted)
	must(t, err)
}

func TestListenTakesOverOnlyADeadSocket(t *testing.T) {
	on := socketPath(t)
	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: on.Path})
	must(t, err)
	if _, err := stream.Listen(t.Context(), on); err == nil {
		t.Fatal("it took a socket that is in use")
	}
	other.SetUnlinkOnClose(false)
	must(t, other.Close())
	listener, err := stream.Listen(t.Context(), on)
	must(t, err)
	must(t, listener.Close())
	if _, err := stream.Dial(t.Context(), on); err == nil {
		t.Error("a closed socket can be dialled")
	}

	must(t, os.WriteFile(on.Path, nil, 0o600))
	if _, err := stream.Listen(t.Context(), on); err == nil {
		t.Error("it replaced a file")
	}
}
