package sshwire

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/fastlink"
)

// A peer may end a stream and hang up in one breath. The hang-up is held back
// this long, so that the stream's end is seen while the connection still stands.
const hangUpDelay = 50 * time.Millisecond

// A Transport is the connection under an SSH connection. It exists because
// x/crypto/ssh gives io.EOF both for a stream that ended and for one whose
// connection was lost; watching the library read tells the two apart.
type Transport struct {
	net.Conn
	// Version and Algorithms belong in the ssh package's configuration.
	Version    string
	Algorithms ssh.Config

	fast     *fastlink.Session // nil for plain SSH
	heard    *listening
	greeted  bool         // the ssh package has tried to send Version, which Greet did before
	channels atomic.Int32 // that are open

	mu      sync.Mutex
	changed sync.Cond
	reads   uint64 // that were begun
	reading bool
	lost    bool
}

func newTransport(conn net.Conn, heard *listening, version string) *Transport {
	t := &Transport{Conn: conn, Version: version, Algorithms: algorithms(), heard: heard}
	t.changed.L = &t.mu
	return t
}

// Fast reports whether this is a fast link.
func (t *Transport) Fast() bool { return t.fast != nil }

// Trust must be called once the peer has proved who it is, and before it is told so.
// From then on, arrived is told of each read, and its error ends the connection.
func (t *Transport) Trust(arrived func(bytes int) error) {
	t.heard.arrived.Store(&arrived)
	if t.fast != nil {
		t.fast.Trust()
	}
}

// listening notes when anything last arrived, be it for SSH or for a fast link's streams.
type listening struct {
	net.Conn
	last atomic.Int64 // as a duration since started

	arrived  atomic.Pointer[func(int) error] // nil until the peer is trusted
	unproven int                             // bytes that came before that
}

// mostUnproven is many times what a handshake with every try takes.
const mostUnproven = 256 << 10

var errTalkative = fmt.Errorf("more than %d bytes came before a login", mostUnproven)

var started = time.Now()

func (l *listening) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	l.last.Store(int64(time.Since(started)))
	if arrived := l.arrived.Load(); arrived != nil {
		return n, cmp.Or(err, (*arrived)(n))
	}
	if l.unproven += n; l.unproven > mostUnproven {
		return 0, errTalkative
	}
	return n, err
}

func (l *listening) silence() time.Duration {
	return time.Since(started) - time.Duration(l.last.Load())
}

func (t *Transport) Write(p []byte) (int, error) {
	if !t.greeted {
		t.greeted = true
		return len(p), nil
	}
	return t.Conn.Write(p)
}

func (t *Transport) Read(p []byte) (int, error) {
	t.update(func() { t.reads++; t.reading = true })
	n, err := t.Conn.Read(p)
	if err != nil && t.channels.Load() > 0 && !errors.Is(err, net.ErrClosed) {
		time.Sleep(hangUpDelay)
	}
	t.update(func() { t.reading, t.lost = false, t.lost || err != nil })
	return n, err
}

// Close implements net.Conn.
func (t *Transport) Close() error {
	t.update(func() { t.lost = true })
	return t.Conn.Close()
}

func (t *Transport) update(change func()) {
	t.mu.Lock()
	change()
	t.mu.Unlock()
	t.changed.Broadcast()
}

// stands reports whether the connection was alive at some moment during the
// call. A live one is being read, or soon will be; a dead one never is again,
// and is soon closed.
func (t *Transport) stands() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for before := t.reads; !t.lost && !t.reading && t.reads == before; {
		t.changed.Wait()
	}
	return !t.lost
}

// AwaitNoChannels returns once no SSH channel carries a stream, or the connection has ended.
func (t *Transport) AwaitNoChannels() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for !t.lost && t.channels.Load() > 0 {
		t.changed.Wait()
	}
}
