package peering

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/printable"
)

// A Reach says whether streams to a site should be sent to this replica.
type Reach uint8

// The reaches.
const (
	Unreachable Reach = iota
	// LastResort means that a stream would connect, but that the site may be moving to another replica.
	LastResort
	Reachable
)

// Reach returns that of a site.
func (h *Hub) Reach(name string) Reach {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.sites[name]
	switch {
	case s == nil, len(s.carriers) == 0 && (!s.wasUp || time.Since(s.lostAt) >= reconnectWait):
		return Unreachable
	case s.pool != nil: // a link that this replica dials comes back to it
		return Reachable
	case slices.ContainsFunc(s.carriers, func(c *carrier) bool { return c.Staying.Err() == nil }):
		return Reachable
	}
	return LastResort
}

// A Status is the state of one site at this replica. Its fields are explained at report.Peer, which it converts to.
type Status struct {
	Name             string
	Dials, Up        bool
	Error            string
	HasOffer         bool
	Offered          []string
	OfferedNotListed int
}

// Status returns that of each site, and of the links that the gateway dials.
func (h *Hub) Status() (sites []Status, links []sshclient.Status) {
	const mostListed = 50
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(h.sites)) {
		s := h.sites[name]
		status := Status{Name: name, Dials: s.pool != nil, Up: len(s.carriers) > 0, HasOffer: s.offering() != nil}
		if status.Dials {
			links = append(links, s.pool.Status()...)
		}
		if !status.Up && status.Dials {
			status.Error = clip(s.downError(name))
		}
		for _, c := range s.carriers {
			if c.offerErr != nil {
				status.Error = "no offer: " + clip(c.offerErr)
			}
		}
		if status.Up {
			for _, offered := range s.offered.Services[:min(len(s.offered.Services), mostListed)] {
				status.Offered = append(status.Offered, offered.Origin().String())
			}
			status.OfferedNotListed = len(s.offered.Services) - len(status.Offered)
		}
		if status.Up || status.Dials {
			sites = append(sites, status)
		}
	}
	return sites, links
}

// clip is for an error that may quote a site.
func clip(err error) string { return printable.String(fmt.Sprintf("%.400s", err)) }
