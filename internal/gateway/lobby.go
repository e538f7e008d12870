package gateway

import (
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/postern-dev/postern/internal/metrics"
)

// A lobby holds the connections that have yet to log in. When it is full, a newcomer is
// not refused, which would let an idle crowd lock everyone out. The source with the most
// connections loses its oldest instead.
type lobby struct {
	mu       sync.Mutex
	bySource map[netip.Prefix][]*guest // oldest first
	count    int
	arrivals uint64
}

type guest struct {
	conn    net.Conn
	arrival uint64
}

// enter returns what to call when the handshake has ended.
func (l *lobby) enter(conn net.Conn, room int) (leave func()) {
	ip := ipOf(conn.RemoteAddr())
	source, _ := ip.Prefix(min(ip.BitLen(), 64)) // one machine commonly has all of a /64
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bySource == nil {
		l.bySource = map[netip.Prefix][]*guest{}
	}
	l.arrivals++
	g := &guest{conn, l.arrivals}
	l.bySource[source] = append(l.bySource[source], g)
	if l.count++; l.count > room {
		l.evict()
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.remove(source, g)
	}
}

func (l *lobby) evict() {
	var worst netip.Prefix
	var most []*guest
	for source, guests := range l.bySource {
		if len(guests) > len(most) || len(guests) == len(most) && guests[0].arrival < most[0].arrival {
			worst, most = source, guests
		}
	}
	oldest := most[0]
	l.remove(worst, oldest)
	metrics.Limited.WithLabelValues("unauthenticated").Inc()
	go func() { _ = oldest.conn.Close() }() // one that comes through a tunnel may block; its handshake waits for this
}

func (l *lobby) remove(source netip.Prefix, g *guest) {
	if i := slices.Index(l.bySource[source], g); i >= 0 {
		l.count--
		if l.bySource[source] = slices.Delete(l.bySource[source], i, i+1); len(l.bySource[source]) == 0 {
			delete(l.bySource, source)
		}
	}
}
