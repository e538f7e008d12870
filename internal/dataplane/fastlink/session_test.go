package fastlink

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"testing"
	"time"
)

const (
	hangTimeout = 20 * time.Second // ends a test that hangs
	smallBudget = 1 << 20
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve starts the server's end of a link, and has greet start the client's.
func serve(t *testing.T, budget int64, greet func(net.Conn) error) *Session {
	t.Helper()
	near, far := net.Pipe()
	watchdog := time.AfterFunc(hangTimeout, func() { t.Error("the test hangs"); near.Close() })
	t.Cleanup(func() { watchdog.Stop(); near.Close() })
	greeted := make(chan error, 1)
	go func() { greeted <- greet(near) }()
	server, err := Start(far, false, budget)
	must(t, errors.Join(err, <-greeted))
	return server
}

type link struct{ client, server *Session }

func startLink(t *testing.T, budget int64) (l link) {
	t.Helper()
	l.server = serve(t, budget, func(conn net.Conn) (err error) {
		l.client, err = Start(conn, true, budget)
		return err
	})
	return l
}

func (l link) trusted() link {
	l.client.Trust()
	l.server.Trust()
	return l
}

func (l link) open(t *testing.T) (opened, accepted *Stream) {
	t.Helper()
	opened, err := l.client.Open(t.Context())
	must(t, err)
	accepted, err = l.server.Accept()
	must(t, err)
	return opened, accepted
}

// settle returns once each end has seen all that the other sent.
func (l link) settle(t *testing.T) {
	t.Helper()
	for _, direction := range [][2]*Session{{l.client, l.server}, {l.server, l.client}} {
		write(t, direction[0].Control(), []byte{0})
		_, err := direction[1].Control().Read(make([]byte, 1))
		must(t, err)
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

func TestPastTheBudgetTheLongestStalledStreamIsResetAndTheOthersGoOn(t *testing.T) {
	l, sent := startLink(t, smallBudget).trusted(), random(smallBudget/4-100)
	var readers []*Stream
	fill := func() {
		opened, accepted := l.open(t)
		write(t, opened, sent)
		must(t, opened.CloseWrite())
		l.settle(t)
		readers = append(readers, accepted)
	}
	for range 4 {
		fill()
	}
	_, err := readers[0].Read(make([]byte, 1)) // the oldest is slow, but has not stalled
	must(t, err)
	fill()

	if readers[1].Broken().Err() == nil {
		t.Error("the stream that had stalled the longest was not reset")
	}
	for _, i := range []int{0, 2, 3, 4} {
		must(t, readers[i].Broken().Err())
	}
	assertReads(t, readers[0], sent[1:], nil)
	for _, reader := range readers[2:] {
		assertReads(t, reader, sent, nil)
	}
}

func TestReaderThatSlowsDownIsNotReset(t *testing.T) {
	l, sent := startLink(t, smallBudget).trusted(), random(4*smallBudget)
	opened, accepted := l.open(t)
	go func() { _, _ = opened.Write(sent); _ = opened.CloseWrite() }()

	for range 2 { // the second time with a window that has grown
		for range 50 { // while the sender fills the window
			l.settle(t)
		}
		_, err := io.CopyN(io.Discard, accepted, smallBudget)
		must(t, err)
	}
	assertReads(t, accepted, sent[2*smallBudget:], nil)
}

func TestDataBeforeAResetArrivesAndIsFollowedByAnError(t *testing.T) {
	l := startLink(t, DefaultBudget).trusted()
	opened, accepted := l.open(t)
	write(t, opened, []byte("last message"))
	opened.Reset()
	l.settle(t)
	assertReads(t, accepted, []byte("last message"), errReset)
	<-accepted.Broken().Done()
}

func TestStreamOfALostLinkEndsWithAnError(t *testing.T) {
	l := startLink(t, DefaultBudget).trusted()
	_, accepted := l.open(t)
	l.client.conn.Close()
	assertReads(t, accepted, nil, errLinkLost)
}

func TestStreamsThatOverflowTheBacklogAreForgotten(t *testing.T) {
	l := startLink(t, DefaultBudget).trusted()
	const backlog = 1024
	for range backlog + 10 {
		opened, err := l.client.Open(t.Context())
		must(t, err)
		_, _ = opened.Write([]byte("early")) // fails if the refusal is quicker
		opened.Reset()
	}
	l.settle(t)
	for range backlog {
		accepted, err := l.server.Accept()
		must(t, err)
		accepted.Reset()
	}
	l.server.mu.Lock()
	defer l.server.mu.Unlock()
	if streams, held := len(l.server.streams), l.server.buffered.Load(); streams != 1 || held != 0 {
		t.Errorf("%d streams and %d bytes are left, want only the control stream", streams, held)
	}
}

func TestStreamOpenedBeforeLoginEndsTheLink(t *testing.T) {
	for name, opener := range map[string]func(link) *Session{
		"by the client": func(l link) *Session { return l.client },
		"by the server": func(l link) *Session { return l.server },
	} {
		t.Run(name, func(t *testing.T) {
			l := startLink(t, DefaultBudget)
			_, _ = opener(l).Open(t.Context())
			assertReads(t, opener(l).Control(), nil, errLinkLost)
		})
	}
}

func frame(kind byte, flags uint16, id, length uint32) []byte {
	h := binary.BigEndian.AppendUint16([]byte{0, kind}, flags)
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(h, id), length)
}

func TestFramesThatNoPosternSendsEndTheLink(t *testing.T) {
	open := frame(typeWindowUpdate, flagSYN, 3, 0)
	for name, c := range map[string]struct {
		loggedIn bool
		frames   []byte
	}{
		"a huge frame before login":     {false, frame(typeData, 0, controlID, initialWindow)},
		"many tiny frames before login": {false, bytes.Repeat(append(frame(typeData, 0, controlID, 1), 0), 20000)},
		"an ID that is still in use":    {true, bytes.Join([][]byte{open, frame(typeWindowUpdate, flagRST, 3, 0), open}, nil)},
	} {
		t.Run(name, func(t *testing.T) {
			var peer net.Conn
			server := serve(t, DefaultBudget, func(conn net.Conn) (err error) {
				if peer, _, err = encrypt(conn, true); err == nil {
					_, err = peer.Write(frame(typeWindowUpdate, flagSYN, controlID, 0))
				}
				return err
			})
			if c.loggedIn {
				server.Trust()
			}
			_, _ = peer.Write(c.frames) // may be cut short
			<-server.yamux.CloseChan()
		})
	}
}
