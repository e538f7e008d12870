package haproxy

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
)

const (
	firstHTTPSlots, firstTCPSlots = 256, 64
	firstSlotsPerConnectLimit     = 16
	// An unused slot or map entry is kept for this long, because a request may have just looked it up.
	quarantine = 2 * time.Second
)

// A slotKind is what a slot gets from the configuration, and so cannot change.
type slotKind struct {
	TCP          bool
	connectLimit time.Duration
}

func (b Backend) kind() slotKind { return slotKind{b.TCP, b.ConnectLimit} }

// A slot is one of the pool's backends.
type slot struct {
	Name string
	slotKind

	holder    BackendID
	idleSince time.Time        // zero while the Model has the holder
	servers   map[server]bool  // whether each gets traffic; the others wait to be deleted
	given     []netip.AddrPort // the holder's servers, when they were last applied
	h2c       bool
}

type server struct {
	netip.AddrPort
	h2c bool
}

func (s server) name() string {
	name := strings.NewReplacer("[", "", "]", "", ":", "_").Replace(s.String())
	if s.h2c {
		return name + "-h2c"
	}
	return name
}

// line includes the connection pool's options, which a server that is added at run time lacks by default.
func (s server) line() string {
	line := s.name() + " " + s.String() + " pool-max-conn -1 pool-purge-delay 5s"
	if s.h2c {
		return line + " proto h2"
	}
	return line
}

// lines returns the servers for the configuration.
func (s *slot) lines() (lines []string) {
	for server := range s.servers {
		lines = append(lines, server.line())
	}
	slices.Sort(lines)
	return lines
}

// A pool gives each backend a slot.
type pool struct {
	slots    []*slot
	byHolder map[BackendID]*slot
}

// newPool has room for twice the backends.
func newPool(backends map[BackendID]Backend) *pool {
	p := &pool{byHolder: map[BackendID]*slot{}}
	sizes := map[slotKind]int{}
	for _, backend := range backends {
		sizes[backend.kind()] += 2
	}
	addSlots := func(kind slotKind, least int) {
		for range max(least, sizes[kind]) {
			p.slots = append(p.slots, &slot{Name: fmt.Sprint("slot", len(p.slots)), slotKind: kind, servers: map[server]bool{}})
		}
	}
	addSlots(slotKind{}, firstHTTPSlots)
	addSlots(slotKind{TCP: true}, firstTCPSlots)
	for _, limit := range connectLimits {
		addSlots(slotKind{connectLimit: limit}, firstSlotsPerConnectLimit)
	}
	for _, id := range slices.Sorted(maps.Keys(backends)) {
		s := p.slotOf(id, backends[id])
		s.given, s.h2c = backends[id].Servers, backends[id].H2C
		for _, address := range s.given {
			s.servers[server{address, s.h2c}] = true
		}
	}
	return p
}

// slotOf returns nil if the pool is full.
func (p *pool) slotOf(id BackendID, backend Backend) *slot {
	if p.byHolder[id] == nil {
		i := slices.IndexFunc(p.slots, func(s *slot) bool { return s.holder == "" && s.slotKind == backend.kind() })
		if i < 0 {
			return nil
		}
		p.byHolder[id], p.slots[i].holder = p.slots[i], id
	}
	return p.byHolder[id]
}

// setServers adds servers before it disables any. A disabled server keeps its open connections.
func (s *slot) setServers(api *runtimeAPI, backend Backend) {
	if s.h2c == backend.H2C && slices.Equal(s.given, backend.Servers) {
		return
	}
	s.given, s.h2c = backend.Servers, backend.H2C
	wanted := map[server]bool{}
	for _, address := range backend.Servers {
		server := server{address, backend.H2C}
		serves, exists := s.servers[server]
		wanted[server], s.servers[server] = true, true
		if !exists {
			api.expect("New server registered", "add server "+s.Name+"/"+server.line())
		}
		if !serves {
			api.expect("", "set server "+s.Name+"/"+server.name()+" state ready")
		}
	}
	for server, serves := range s.servers {
		if serves && !wanted[server] {
			s.servers[server] = false
			api.expect("", "set server "+s.Name+"/"+server.name()+" state maint")
		}
	}
}

// sweep deletes the servers whose last connection has ended.
func (s *slot) sweep(api *runtimeAPI) {
	for server, serves := range s.servers {
		if !serves && strings.Contains(api.ask("del server "+s.Name+"/"+server.name()), "Server deleted") {
			delete(s.servers, server)
		}
	}
}
