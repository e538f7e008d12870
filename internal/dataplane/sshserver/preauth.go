package sshserver

import (
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/postern-dev/postern/internal/metrics"
)

// preAuthConns holds the connections that have yet to log in. When it is full, a new one is
// not refused, which would let idle connections block all logins. The source with the most
// connections loses its oldest instead.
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

// add returns what to call when the handshake has ended.
func (p *preAuthConns) add(conn net.Conn, limit int) (remove func()) {
	ip := ipOf(conn.RemoteAddr())
	source, _ := ip.Prefix(min(ip.BitLen(), 64)) // one machine commonly has all of a /64
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bySource == nil {
		p.bySource = map[netip.Prefix][]*preAuthConn{}
	}
	p.arrivals++
	c := &preAuthConn{conn, p.arrivals}
	p.bySource[source] = append(p.bySource[source], c)
	if p.count++; p.count > limit {
		p.evict()
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.remove(source, c)
	}
}

func (p *preAuthConns) evict() {
	var worst netip.Prefix
	var most []*preAuthConn
	for source, conns := range p.bySource {
		if len(conns) > len(most) || len(conns) == len(most) && conns[0].arrival < most[0].arrival {
			worst, most = source, conns
		}
	}
	oldest := most[0]
	p.remove(worst, oldest)
	metrics.Limited.WithLabelValues("unauthenticated").Inc()
	go func() { _ = oldest.conn.Close() }() // one that comes through a tunnel may block; its handshake waits for this
}

func (p *preAuthConns) remove(source netip.Prefix, c *preAuthConn) {
	if i := slices.Index(p.bySource[source], c); i >= 0 {
		p.count--
		if p.bySource[source] = slices.Delete(p.bySource[source], i, i+1); len(p.bySource[source]) == 0 {
			delete(p.bySource, source)
		}
	}
}
