// Package peering keeps the links to other sites, whichever side dialled them. Over each, it offers the Services that the site is
// granted, receives the site's offer, and opens streams in both directions. The broker decides every stream that arrives. It imports
// nothing of Kubernetes.
package peering

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/rule"
	"github.com/postern-dev/postern/internal/policy/service"
)

// Config configures a Hub.
type Config struct {
	// Links configures the links that the gateway dials. Its Changed is also called when Status may have changed.
	Links  sshclient.Config
	Broker *broker.Broker
	// TableChanged is kicked when access may have changed.
	TableChanged *latest.Signal
	// Offers receives the offer of each site that is linked to this replica now.
	Offers *latest.Value[map[string]service.Offer]
}

// A Hub has the links to all sites. A site is known by the name of its user.
type Hub struct {
	conf    Config
	started time.Time
	changed latest.Signal // when a link or a carrier comes or goes
	wg      sync.WaitGroup

	mu      sync.Mutex // guards the fields below, and those of the sites and carriers
	sites   map[string]*site
	leaving bool
}

type site struct {
	carriers []*carrier // oldest first
	lostAt   time.Time  // when the last one ended, or the site became known
	wasUp    bool
	offered  service.Offer
	// offeredAt keeps a site that has asked for its offer, and is about to announce itself.
	offeredAt time.Time

	// These are set if the gateway dials the site. Each site has a pool of its own, so that a link never serves two users.
	pool   *sshclient.Pool
	routes []rule.Route
	paths  []sshclient.Path // one for each of routes
	served map[*sshclient.Link]bool
}

// A Carrier is a link to a site that has proved who it is.
type Carrier struct {
	Open func(context.Context, *sync.WaitGroup, sshwire.Request, *stream.Early) (stream.Conn, error)
	// Alive ends with the link. Staying also ends when the site's replica begins to drain.
	Alive, Staying context.Context
	// Delivered, if set, is told of the bytes from the site that the gateway no longer holds.
	Delivered func(bytes int)
}

type carrier struct {
	Carrier
	offer    *service.Offer // the last valid one
	offerErr error
}

// New returns a Hub with no sites.
func New(conf Config) *Hub { return &Hub{conf: conf, started: time.Now(), sites: map[string]*site{}} }

// site is called with the lock held.
func (h *Hub) site(name string) *site {
	if h.sites[name] == nil {
		h.sites[name] = &site{lostAt: time.Now()}
	}
	return h.sites[name]
}

// Keep uses a link for a site's streams and for its offer, and returns when the link has ended.
func (h *Hub) Keep(name string, link Carrier) {
	c := &carrier{Carrier: link}
	h.update(func() {
		s := h.site(name)
		s.carriers, s.wasUp = append(s.carriers, c), true
	})
	defer context.AfterFunc(c.Staying, func() { h.update(func() {}) })()
	h.followOffer(name, c)
	<-c.Alive.Done()
	h.update(func() {
		s := h.site(name)
		s.carriers, s.lostAt = slices.DeleteFunc(s.carriers, func(other *carrier) bool { return other == c }), time.Now()
	})
}

// update publishes the offers after an edit.
func (h *Hub) update(edit func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	edit()
	offers := map[string]service.Offer{}
	for name, s := range h.sites {
		if c := s.offering(); c != nil {
			offers[name] = *c.offer
		}
		if s.pool == nil && len(s.carriers) == 0 && min(time.Since(s.lostAt), time.Since(s.offeredAt)) > reconnectWait {
			delete(h.sites, name)
		}
	}
	h.conf.Offers.Set(offers)
	h.linksChanged()
}

func (h *Hub) linksChanged() {
	h.changed.Kick()
	h.conf.Links.Changed()
}

// offering returns the carrier whose offer counts, or nil. The site's replicas see a change at different times, so it is always the same
// one for as long as that stays.
func (s *site) offering() *carrier {
	for _, c := range s.carriers {
		if c.offer != nil && c.Staying.Err() == nil {
			return c
		}
	}
	return nil
}
