package sshserver

import (
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/postern-dev/postern/internal/metrics"
)

// A connPool holds connections that anyone can make. When it is full, a new one is
// not refused, because idle connections could then block all logins. Instead, the oldest
// connection of the source that has the most is closed.
type connPool struct {
	name  string // in the metrics
	limit int

	mu       sync.Mutex
	bySource map[netip.Prefix][]*pooledConn // oldest first
	count    int
	arrivals uint64
}

type pooledConn struct {
	conn    net.Conn
	arrival uint64
}

func (p *connPool) init(name string, limit int) {
	p.name, p.limit, p.bySource = name, limit, map[netip.Prefix][]*pooledConn{}
}

// add registers a connection. remove may be called more than once.
func (p *connPool) add(conn net.Conn) (remove func()) {
	ip := ipOf(conn.RemoteAddr())
	source, _ := ip.Prefix(min(ip.BitLen(), 64)) // one machine commonly has all of a /64
	p.mu.Lock()
	defer p.mu.Unlock()
	p.arrivals++
	c := &pooledConn{conn, p.arrivals}
	p.bySource[source] = append(p.bySource[source], c)
	p.count++
	if p.count > p.limit {
		p.evict()
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.remove(source, c)
	}
}

func (p *connPool) evict() {
	var busiest netip.Prefix
	var most []*pooledConn
	for source, conns := range p.bySource {
		if len(conns) > len(most) || len(conns) == len(most) && conns[0].arrival < most[0].arrival {
			busiest, most = source, conns
		}
	}
	oldest := most[0]
	p.remove(busiest, oldest)
	metrics.Limited.WithLabelValues(p.name).Inc()
	go func() { _ = oldest.conn.Close() }() // Close can block on a tunnelled connection; its goroutines end once it returns
}

func (p *connPool) remove(source netip.Prefix, c *pooledConn) {
	if i := slices.Index(p.bySource[source], c); i >= 0 {
		p.count--
		p.bySource[source] = slices.Delete(p.bySource[source], i, i+1)
		if len(p.bySource[source]) == 0 {
			delete(p.bySource, source)
		}
	}
}
