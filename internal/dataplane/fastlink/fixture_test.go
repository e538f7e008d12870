package fastlink

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

const smallBudget = 1 << 20

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A pipe is one connection, with a count of the bytes that its client has written.
type pipe struct {
	net.Conn
	client, server *Conn
	uploaded       atomic.Int64
}

func (p *pipe) Write(b []byte) (int, error) {
	p.uploaded.Add(int64(len(b)))
	return p.Conn.Write(b)
}

func connect(t *testing.T, budget int64) *pipe {
	t.Helper()
	near, far := net.Pipe()
	p, started := &pipe{Conn: near}, make(chan error)
	t.Cleanup(func() { near.Close() })
	go func() {
		var err error
		p.client, err = Start(p, stream.TCP{}, true, budget)
		started <- err
	}()
	var err error
	p.server, err = Start(far, stream.TCP{}, false, budget)
	must(t, errors.Join(err, <-started))
	synctest.Wait()
	return p
}

type link struct {
	t              *testing.T
	main           *pipe
	client, server *Session
}

// onUntrustedLink runs a test on a fake clock, on which a test that hangs fails at once.
func onUntrustedLink(t *testing.T, budget int64, test func(*testing.T, link)) {
	synctest.Test(t, func(t *testing.T) {
		main := connect(t, budget)
		test(t, link{t, main, NewSession(main.client), NewSession(main.server)})
	})
}

func onLink(t *testing.T, budget int64, test func(*testing.T, link)) {
	onUntrustedLink(t, budget, func(t *testing.T, l link) {
		l.client.Trust()
		l.server.Trust()
		test(t, l)
	})
}

func (l link) open() (opened, accepted *Stream) {
	l.t.Helper()
	opened, err := l.client.Open()
	must(l.t, err)
	accepted, err = l.server.Accept()
	must(l.t, err)
	return opened, accepted
}

func (l link) addBulk() *pipe {
	l.t.Helper()
	p := connect(l.t, DefaultBudget)
	must(l.t, errors.Join(l.server.Attach(p.server), l.client.Attach(p.client)))
	synctest.Wait()
	return p
}

// pass sends random bytes, and checks that they arrive.
func pass(t *testing.T, from, to *Stream, size int) {
	t.Helper()
	sent, got, written := random(size), make([]byte, size), make(chan error)
	go func() {
		_, err := from.Write(sent)
		written <- err
	}()
	_, err := io.ReadFull(to, got)
	must(t, errors.Join(err, <-written))
	if !bytes.Equal(sent, got) {
		t.Fatal("other bytes arrived than were sent")
	}
}

func write(t *testing.T, w io.Writer, p []byte) {
	t.Helper()
	_, err := w.Write(p)
	must(t, err)
}

func random(size int) []byte {
	p := make([]byte, size)
	rand.Read(p)
	return p
}

func assertReads(t *testing.T, r io.Reader, want []byte, wantErr error) {
	t.Helper()
	if got, err := io.ReadAll(r); !bytes.Equal(got, want) || !errors.Is(err, wantErr) {
		t.Errorf("read %d bytes and %v, want the %d that were sent and %v", len(got), err, len(want), wantErr)
	}
}
