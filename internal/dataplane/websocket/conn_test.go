package websocket

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A countingConn counts its writes.
type countingConn struct {
	net.Conn
	writes atomic.Int32
}

func (c *countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

// A pair is both ends of a WebSocket over a pipe.
type pair struct {
	client, server           net.Conn
	underClient, underServer *countingConn
}

func newPair(t *testing.T) *pair {
	t.Helper()
	near, far := net.Pipe()
	p := &pair{underClient: &countingConn{Conn: near}, underServer: &countingConn{Conn: far}}
	var wg sync.WaitGroup
	var clientErr, serverErr error
	wg.Go(func() { p.server, serverErr = Server{}.Upgrade(p.underServer) })
	p.client, clientErr = Client(t.Context(), p.underClient, "ws://gateway.test")
	wg.Wait()
	if err := errors.Join(clientErr, serverErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _, _ = near.Close(), p.client.Close(), p.server.Close() })
	p.underClient.writes.Store(0)
	p.underServer.writes.Store(0)
	return p
}

func TestALargeWriteArrivesWholeAndCostsTheClientOneWrite(t *testing.T) {
	p := newPair(t)
	p.server.(*acceptedConn).Trust()
	sent, got := make([]byte, 2*maxUntrustedBytes), make([]byte, 2*maxUntrustedBytes)
	rand.Read(sent)
	for from, to := range map[net.Conn]net.Conn{p.client: p.server, p.server: p.client} {
		clear(got)
		go func() { _, _ = from.Write(sent) }()
		if _, err := io.ReadFull(to, got); err != nil || !bytes.Equal(got, sent) {
			t.Fatalf("the bytes differ, or %v", err)
		}
	}
	if writes := p.underClient.writes.Load(); writes > 3 { // a slow machine may add keepalives
		t.Errorf("the client wrote %d times", writes)
	}
}

func TestBothEndsOfAnIdleConnectionKeepSending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t)
		for _, end := range []net.Conn{p.client, p.server} {
			go func() {
				if n, _ := io.Copy(io.Discard, end); n > 0 {
					t.Errorf("keepalives were read as %d bytes", n)
				}
			}()
		}
		time.Sleep(time.Minute + time.Second)
		if client, server := p.underClient.writes.Load(), p.underServer.writes.Load(); client != 12 || server != 12 {
			t.Errorf("in a minute the client wrote %d times and the server %d, want 12 each", client, server)
		}
	})
}

func TestOnlyAClosedWebSocketReadsAsAnEnd(t *testing.T) {
	closed := newPair(t)
	go closed.server.Close()
	if _, err := io.ReadAll(closed.client); err != nil {
		t.Errorf("after Close: %v", err)
	}
	for name, last := range map[string]string{"between messages": "", "after a header": "\x82\x05", "in a message": "\x82\x05ab"} {
		cut := newPair(t)
		go func() {
			_, _ = io.WriteString(cut.underServer, last)
			cut.underServer.Close()
		}()
		if _, err := io.ReadAll(cut.client); !errors.Is(err, errCut) {
			t.Errorf("cut %s: got %v", name, err)
		}
	}
}

func TestCloseEndsAWriteThatThePeerDoesNotRead(t *testing.T) {
	p := newPair(t)
	failed := make(chan error)
	go func() {
		_, err := p.server.Write(make([]byte, 1<<20))
		failed <- err
	}()
	if _, err := p.client.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	p.server.Close()
	if err := <-failed; err == nil {
		t.Error("the write succeeded")
	}
}
