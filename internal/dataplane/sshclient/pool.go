package sshclient

import (
	"cmp"
	"context"
	"maps"
	"net"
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
	// Connect, if set, makes every link, and the route only names the peer. It is for a client that
	// has other credentials than ClientKeys and pins. Streams use the link once it has been returned.
	Connect func(context.Context, Handshake) (*Link, error)
}

// A Handshake logs in over a connection, which it closes if that fails.
type Handshake func(context.Context, net.Conn, ssh.ClientConfig) (*Link, error)

// A Pool shares links between the routes that have the same hops and pins.
type Pool struct {
	conf    Config
	leaving chan struct{}
	wg      sync.WaitGroup

	mu    sync.Mutex       // guards peers, and the shared fields of Peers and Links
	peers map[string]*Peer // by the route's PinnedID
}

// NewPool returns a Pool with no links.
func NewPool(conf Config) *Pool {
	return &Pool{conf: conf, leaving: make(chan struct{}), peers: map[string]*Peer{}}
}

// Leave tells peers to prefer another replica. Call it once.
func (p *Pool) Leave() { close(p.leaving) }

// Wait returns when all goroutines have ended. Call it after every Path is closed.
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
	return Path{peer: peer, proxies: proxies}
}

func (p *Pool) newPeer(route rule.Route) *Peer {
	peer := &Peer{pool: p, route: route, routeID: route.ID(), changed: make(chan struct{}), downSince: time.Now()}
	peer.via = p.open(route[:len(route)-1])
	for _, other := range p.peers {
		if other.routeID == peer.routeID {
			peer.inherit(other)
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
	peer.users--
	if peer.users > 0 {
		return
	}
	peer.stop()
	delete(p.peers, peer.route.PinnedID())
	for _, link := range peer.links {
		link.owners--
		if link.owners == 0 {
			p.wg.Go(func() { _ = link.transport.Close() }) // may block, if a stuck link carries it
		}
	}
	peer.links = nil
	peer.announce()
	p.release(peer.via.peer)
}

// A Status is the state of the link to one peer.
type Status struct {
	Peer     string
	Up, Fast bool
	HostKey  string
	Error    string // why it is down
	// BufferLimited means that larger socket buffers would have made it faster recently.
	BufferLimited bool
}

// Status returns the Status of each peer.
func (p *Pool) Status() []Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	var all []Status
	for _, id := range slices.Sorted(maps.Keys(p.peers)) {
		peer := p.peers[id]
		status := Status{Peer: peer.route.String()}
		if link := peer.current(); link != nil {
			status.Up, status.Fast, status.HostKey = true, link.transport.Fast(), link.hostKey
			status.BufferLimited = link.transport.BufferLimited()
		} else {
			status.Error = cmp.Or(peer.lastErr, errConnecting).Error()
		}
		all = append(all, status)
	}
	return all
}
