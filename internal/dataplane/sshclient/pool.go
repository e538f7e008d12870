package sshclient

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// Config configures a Pool.
type Config struct {
	ClientKeys []ssh.Signer
	Log        logr.Logger
	Links      sshwire.Options
	// MaxIncomingStreams is how many streams a peer may have open over one link.
	MaxIncomingStreams int
	// Changed is called when a link goes up or down. It must not block.
	Changed func()
}

// A Pool shares links between the routes that have the same hops and pins.
type Pool struct {
	conf    Config
	leaving chan struct{}
	wg      sync.WaitGroup

	mu    sync.Mutex       // guards the maps, and the shared fields of Peers and Links
	peers map[string]*Peer // by the route's PinnedID
	links map[string][]*Link
}

// NewPool returns a Pool with no links.
func NewPool(conf Config) *Pool {
	return &Pool{conf: conf, leaving: make(chan struct{}), peers: map[string]*Peer{}, links: map[string][]*Link{}}
}

// Leave tells peers to prefer another replica. Call it once.
func (p *Pool) Leave() { close(p.leaving) }

// Wait returns when all is cleaned up. Call it after every Path is closed.
func (p *Pool) Wait() { p.wg.Wait() }

// Open returns a path along a route, and keeps its links up until Close.
func (p *Pool) Open(route rule.Route) Path {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open(route)
}

func (p *Pool) open(route rule.Route) Path {
	linked, proxies := route.CutAfterSSH()
	if len(linked) == 0 {
		return Path{proxies: proxies}
	}
	peer := p.peers[linked.PinnedID()]
	if peer == nil {
		peer = p.newPeer(linked)
		p.peers[linked.PinnedID()] = peer
	}
	peer.users++
	return Path{peer, proxies}
}

func (p *Pool) newPeer(route rule.Route) *Peer {
	peer := &Peer{pool: p, route: route, via: p.open(route[:len(route)-1]), changed: make(chan struct{}), downSince: time.Now()}
	// A link that these pins accept is as good as a new one. This is what lets pins
	// be edited without a break.
	for _, link := range p.links[route.ID()] {
		if link.trustedBy(route) {
			peer.own(link)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	peer.stop = stop
	p.wg.Go(func() { peer.maintain(ctx) })
	return peer
}

// release closes the links that nobody else uses. The caller holds p.mu.
func (p *Pool) release(peer *Peer) {
	if peer == nil {
		return
	}
	if peer.users--; peer.users > 0 {
		return
	}
	peer.stop()
	delete(p.peers, peer.route.PinnedID())
	for _, link := range peer.links {
		if link.owners--; link.owners == 0 {
			p.unlist(link)
			p.wg.Go(func() { _ = link.transport.Close() }) // may block, if a stuck link carries it
		}
	}
	peer.links = nil
	peer.announce()
	p.release(peer.via.peer)
}

func (p *Pool) forget(link *Link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unlist(link)
}

func (p *Pool) unlist(link *Link) {
	id := link.route.ID()
	if p.links[id] = slices.DeleteFunc(p.links[id], func(other *Link) bool { return other == link }); len(p.links[id]) == 0 {
		delete(p.links, id)
	}
}

// A Status is the state of the link to one peer.
type Status struct {
	Peer     string
	Up, Fast bool
	HostKey  string
	Error    string // why it is down
}

// Status returns that of each peer.
func (p *Pool) Status() []Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	var all []Status
	for _, id := range slices.Sorted(maps.Keys(p.peers)) {
		peer := p.peers[id]
		status := Status{Peer: peer.route.String()}
		if link := peer.current(); link != nil {
			status.Up, status.Fast, status.HostKey = true, link.transport.Fast(), link.hostKey
		} else {
			status.Error = cmp.Or(peer.trouble, errConnecting).Error()
		}
		all = append(all, status)
	}
	return all
}
