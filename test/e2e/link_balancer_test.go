package e2e

import (
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// A balancer passes on each connection, and lets a test see and break it by itself.
type balancer struct {
	addr string

	mu    sync.Mutex
	conns []*balancedConn
}

type balancedConn struct {
	client, server net.Conn
	bytes          atomic.Int64 // in both directions
	silent, ended  atomic.Bool
}

// startBalancer calls dial with the number of each connection, from 0.
func startBalancer(t *testing.T, dial func(n int) (net.Conn, error)) *balancer {
	b := &balancer{}
	b.addr = testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(client net.Conn) error {
		b.mu.Lock()
		server, err := dial(len(b.conns))
		c := &balancedConn{client: client, server: server}
		b.conns = append(b.conns, c)
		b.mu.Unlock()
		defer c.ended.Store(true)
		if err == nil {
			go c.pass(client, server)
			c.pass(server, client)
		}
		return err
	}).Addr
	return b
}

// inTurn sends connections to each address in turn.
func inTurn(addrs ...string) func(int) (net.Conn, error) {
	return func(n int) (net.Conn, error) { return testbed.TryDial(addrs[n%len(addrs)]) }
}

func (c *balancedConn) pass(to, from net.Conn) {
	buffer := make([]byte, 64<<10)
	for err := error(nil); err == nil; {
		var n int
		n, err = from.Read(buffer)
		c.bytes.Add(int64(n))
		if c.silent.Load() {
			_, _ = io.Copy(io.Discard, from)
			return
		}
		_, _ = to.Write(buffer[:n]) // if this fails, so does the other direction's read
	}
	to.Close()
}

func (b *balancer) all() []*balancedConn {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.conns)
}

func (b *balancer) open() []*balancedConn {
	return slices.DeleteFunc(b.all(), func(c *balancedConn) bool { return c.ended.Load() })
}

// carrying returns the connections that carry at least half of so many bytes while f runs.
func (b *balancer) carrying(bytes int64, f func()) []*balancedConn {
	before := map[*balancedConn]int64{}
	for _, c := range b.all() {
		before[c] = c.bytes.Load()
	}
	f()
	return slices.DeleteFunc(b.all(), func(c *balancedConn) bool { return c.bytes.Load()-before[c] < bytes/2 })
}
