package sshserver

import (
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/postern-dev/postern/internal/metrics"
)

// preAuthConns holds the connections that have yet to log in. When it is full, a new one is
// not refused, because idle connections could then block all logins. Instead, the oldest
// connection of the source that has the most is closed.
type preAuthConns struct {
	mu       sync.Mutex
	bySource map[netip.Prefix][]*preAuthConn // oldest first
	count    int
	arrivals uint64
}

type preAuthConn struct {
	conn    net.Conn
	arrival uint64
}

// add registers a connection. Call remove when its handshake has ended.
func (p *preAuthConns) add(conn net.Conn, limit int) (remove func()) {
	ip := ipOf(conn.RemoteAddr())
	source, _ := ip.Prefix(min(ip.BitLen(), 64)) // one machine commonly has all of a /64
	p.mu.Lock()
	defer p.mu.Unlock()
	p.arrivals++
	c := &preAuthConn{conn, p.arrivals}
	p.bySource[source] = append(p.bySource[source], c)
	p.count++
	if p.count > limit {
		p.evict()
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.remove(source, c)
	}
}

func (p *preAuthConns) evict() {
	var busiest netip.Prefix
	var most []*preAuthConn
	for source, conns := range p.bySource {
		if len(conns) > len(most) || len(conns) == len(most) && conns[0].arrival < most[0].arrival {
			busiest, most = source, conns
		}
	}
	oldest := most[0]
	p.remove(busiest, oldest)
	metrics.Limited.WithLabelValues("unauthenticated").Inc()
	go func() { _ = oldest.conn.Close() }() // Close can block on a tunnelled connection; the handshake ends once it returns
}

func (p *preAuthConns) remove(source netip.Prefix, c *preAuthConn) {
	if i := slices.Index(p.bySource[source], c); i >= 0 {
		p.count--
		p.bySource[source] = slices.Delete(p.bySource[source], i, i+1)
		if len(p.bySource[source]) == 0 {
			delete(p.bySource, source)
		}
	}
}
