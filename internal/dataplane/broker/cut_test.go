package broker

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/quota"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
)

// A pipeEnd is the client's side of a stream, as a front would give it to the broker.
type pipeEnd struct{ net.Conn }

func (pipeEnd) CloseWrite() error     { return nil }
func (p pipeEnd) Reset()              { p.Close() }
func (pipeEnd) Gone() <-chan struct{} { return nil }

// openStream returns the two ends of a stream, once a byte has passed through it.
func (f *fixture) openStream(user string) (client, target net.Conn) {
	f.t.Helper()
	listener, err := stream.Listen(f.t.Context(), address.Address{Host: "127.0.0.1"})
	if err != nil {
		f.t.Fatal(err)
	}
	defer listener.Close()
	to := address.Address{Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).AddrPort().Port()}
	login := f.logIn(user)
	client, front := net.Pipe()
	var dial sync.WaitGroup
	dial.Go(func() {
		if refusal := login.Dial(to, to.String(), func() (stream.Conn, error) { return pipeEnd{front}, nil }); refusal != nil {
			f.t.Error(refusal)
			listener.Close()
		}
	})
	f.t.Cleanup(func() {
		login.Close(nil)
		dial.Wait()
	})
	target, err = listener.Accept()
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { target.Close() })
	if !passes(f.t, client, target) {
		f.t.Fatal("the new stream passes nothing")
	}
	return client, target
}

// passes reports whether a byte arrives, or else the stream ends.
func passes(t *testing.T, from, to net.Conn) bool {
	t.Helper()
	_ = to.SetReadDeadline(time.Now().Add(time.Minute))
	_, _ = from.Write([]byte{1}) // a failure shows in the read
	_, err := io.ReadFull(to, make([]byte, 1))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the stream neither passes the byte nor ends")
	}
	return err == nil
}

func TestNoBytePassesOnceARevocationIsCommitted(t *testing.T) {
	f := newFixture(t, quota.Limits{}, `{alice: {dial: ["127.0.0.1:1-65535"]}, bob: {dial: ["127.0.0.1:1-65535"]}}`)
	uploader, uploadTarget := f.openStream("alice")
	downloader, downloadTarget := f.openStream("alice")
	bob, bobsTarget := f.openStream("bob")

	finish := f.table.Commit(`bob: {dial: ["127.0.0.1:2-65535"]}`)
	defer finish()
	if passes(t, uploader, uploadTarget) {
		t.Error("a byte reached the target")
	}
	if passes(t, downloadTarget, downloader) {
		t.Error("a byte reached the client")
	}
	if !passes(t, bob, bobsTarget) {
		t.Error("a stream that kept its access was cut")
	}
}
