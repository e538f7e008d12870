package peering

// This file is about the sites that the gateway dials.

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/peer"
	"github.com/postern-dev/postern/internal/policy/rule"
	"github.com/postern-dev/postern/internal/retry"
)

// SetPeers keeps a link to each of the peers, and closes the others. A link stays up while one of its new pins matches.
func (h *Hub) SetPeers(peers []*peer.Peer) {
	wanted := map[string][]rule.Route{}
	for _, p := range peers {
		wanted[p.User] = append(wanted[p.User], p.Routes...)
	}
	h.update(func() {
		for name := range wanted {
			if s := h.site(name); s.pool == nil && !h.leaving {
				conf := h.conf.Links
				conf.Changed = h.linksChanged
				s.pool, s.served = sshclient.NewPool(conf), map[*sshclient.Link]bool{}
			}
		}
		for name, s := range h.sites {
			if s.pool != nil {
				h.setRoutes(s, wanted[name])
			}
		}
	})
}

func (h *Hub) setRoutes(s *site, routes []rule.Route) {
	paths := make([]sshclient.Path, len(routes))
	for i, route := range routes {
		was := slices.IndexFunc(s.routes, func(old rule.Route) bool { return old.ID() == route.ID() })
		if was < 0 {
			paths[i] = s.pool.Open(route)
			continue
		}
		paths[i] = s.paths[was].Repin(route)
		s.routes, s.paths = slices.Delete(s.routes, was, was+1), slices.Delete(s.paths, was, was+1)
	}
	for _, path := range s.paths {
		path.Close()
	}
	s.routes, s.paths = routes, paths
	if routes == nil {
		h.wg.Go(s.pool.Wait)
		s.pool = nil
	}
}

// Leave tells the sites that the gateway has dialled to prefer another replica. Call it once.
func (h *Hub) Leave() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.leaving = true
	for _, s := range h.sites {
		if s.pool != nil {
			s.pool.Leave()
		}
	}
}

// Run serves each link that the gateway has dialled, until ctx ends.
func (h *Hub) Run(ctx context.Context) {
	for ctx.Err() == nil {
		changed := h.changed.Next()
		h.serveNewLinks()
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// Close ends the links that the gateway has dialled, and waits for their streams. Call it after Run has returned.
func (h *Hub) Close() {
	h.SetPeers(nil)
	h.wg.Wait()
}

func (h *Hub) serveNewLinks() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, s := range h.sites {
		for _, path := range s.paths {
			link, served := path.State().Link, s.served
			if link == nil || served[link] {
				continue
			}
			served[link] = true
			h.wg.Go(func() {
				h.serveLink(name, link)
				h.update(func() { delete(served, link) })
			})
		}
	}
}

// serveLink keeps the site logged in as its user for as long as the table admits it. The pin has proved who it is. While it is not
// admitted, the link carries nothing in either direction.
func (h *Hub) serveLink(name string, link *sshclient.Link) {
	var wg sync.WaitGroup
	defer wg.Wait()
	var current atomic.Pointer[broker.Login]
	link.AcceptDials(func(offer sshwire.Offer) { h.serveStream(current.Load(), offer) })
	who := broker.Principal{Login: access.Login{User: name, Fingerprint: link.HostKey(), Pinned: true}, RemoteAddr: link.Address()}
	var backoff retry.Backoff
	for link.Alive().Err() == nil {
		changed := h.conf.TableChanged.Next()
		if !h.conf.Broker.DecideLogin(who).Allowed() {
			await(link.Alive(), changed, time.Second)
			continue
		}
		if login, err := h.conf.Broker.LogIn(link.Alive(), who); err == nil {
			current.Store(login)
			wg.Go(link.AnnounceSite) // not earlier, or the site would send streams that are refused
			staying, leave := context.WithCancel(login.Context())
			stop := context.AfterFunc(link.Staying(), leave)
			h.Keep(name, Carrier{Open: link.Open, Alive: login.Context(), Staying: staying})
			stop()
			leave()
			current.Store(nil)
			login.Close(nil)
		}
		backoff.Wait(link.Alive())
	}
}

func await(ctx context.Context, changed <-chan struct{}, longest time.Duration) {
	select {
	case <-changed:
	case <-time.After(longest):
	case <-ctx.Done():
	}
}

var errNotAdmitted = errors.New("the gateway does not admit this site now")

// serveStream serves what a site asks for over a link that the gateway has dialled. login is nil while the site is refused.
func (h *Hub) serveStream(login *broker.Login, offer sshwire.Offer) {
	if login == nil {
		offer.Refuse(&stream.Refusal{Code: stream.Prohibited, Reason: errNotAdmitted.Error()})
		return
	}
	release, refusal := login.ReserveStream()
	if refusal != nil {
		offer.Refuse(refusal)
		return
	}
	defer release()
	target, err := offer.Address()
	switch {
	case offer.ForServices:
		h.SendOffers(login, offer)
	case err != nil:
		refusal = &stream.Refusal{Code: stream.Prohibited, Reason: login.Deny(access.Dial, offer.String(), err)}
	default:
		refusal = login.Dial(target, offer.String(), offer.Accept)
	}
	if refusal != nil {
		offer.Refuse(refusal)
	}
}
