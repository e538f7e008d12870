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

// A peer may disconnect right after it ends a stream. The disconnect is reported this much
// later, so that the stream's reader sees its end while the connection still counts as open.
const disconnectDelay = 50 * time.Millisecond

// A Transport is the connection under an SSH connection. It exists because
// x/crypto/ssh gives io.EOF both for a stream that ended and for one whose
// connection was lost; observing the library's reads distinguishes the two.
type Transport struct {
	net.Conn
	// Version and Algorithms belong in the ssh package's configuration.
	Version    string
	Algorithms ssh.Config

	peerGreeting string // its first identification string

	// These are set only on a fast link. A bulk connection makes no use of its own session.
	fast     *fastlink.Session
	fastConn *fastlink.Conn
	id       string

	watched  *watchedConn
	greeted  bool         // the library's write of Version was dropped, as Greet had already sent it
	channels atomic.Int32 // how many are open

	mu      sync.Mutex
	changed sync.Cond
	reads   uint64 // how many have started
	reading bool
	lost    bool
}

func newTransport(conn net.Conn, watched *watchedConn, version string) *Transport {
	t := &Transport{Conn: conn, Version: version, Algorithms: algorithms(), watched: watched}
	t.changed.L = &t.mu
	return t
}

// Fast reports whether this is a fast link.
func (t *Transport) Fast() bool { return t.fast != nil }

// Trust must be called once the peer has proved who it is, and before it is told so.
// From then on, arrived is called after each read, and its error ends the connection.
func (t *Transport) Trust(arrived func(bytes int) error) {
	t.liftLoginLimits(&arrived)
	if t.fast != nil {
		t.fast.Trust()
	}
}

func (t *Transport) liftLoginLimits(arrived *func(int) error) {
	t.watched.arrived.Store(arrived)
	if carrier, ok := t.watched.Conn.(interface{ Trust() }); ok { // a WebSocket has a limit of its own
		carrier.Trust()
	}
}

// A watchedConn records when anything last arrived, whether for SSH or for a fast link's streams.
type watchedConn struct {
	net.Conn
	last atomic.Int64 // as a duration since started

	arrived     atomic.Pointer[func(int) error] // nil until the peer is trusted
	beforeLogin int                             // bytes received before that
}

// maxBytesBeforeLogin is many times the size of a handshake that uses every authentication attempt.
const maxBytesBeforeLogin = 256 << 10

var errLongLogin = fmt.Errorf("more than %d bytes came before a login", maxBytesBeforeLogin)

var started = time.Now()

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.last.Store(int64(time.Since(started)))
	if arrived := c.arrived.Load(); arrived != nil {
		return n, cmp.Or(err, (*arrived)(n))
	}
	c.beforeLogin += n
	if c.beforeLogin > maxBytesBeforeLogin {
		return 0, errLongLogin
	}
	return n, err
}

func (c *watchedConn) silence() time.Duration {
	return time.Since(started) - time.Duration(c.last.Load())
}

func (t *Transport) Write(p []byte) (int, error) {
	if t.greeted {
		return t.Conn.Write(p)
	}
	if string(p) != t.Version+"\r\n" {
		return 0, errors.New("the SSH library did not start with the identification string")
	}
	t.greeted = true
	return len(p), nil
}

func (t *Transport) Read(p []byte) (int, error) {
	t.update(func() { t.reads++; t.reading = true })
	n, err := t.Conn.Read(p)
	if err != nil && t.channels.Load() > 0 && !errors.Is(err, net.ErrClosed) {
		time.Sleep(disconnectDelay)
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

// connected reports whether the connection was alive at some moment during the call. The library
// is reading a live connection, or soon will be. It never reads a dead one again, and soon closes it.
func (t *Transport) connected() bool {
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
