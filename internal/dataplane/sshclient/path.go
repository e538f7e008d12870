package sshclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// A Path is a route in use: a link, if it has one, and the proxies beyond it. The
// zero Path dials directly.
type Path struct {
	peer    *Peer
	proxies rule.Route
	only    *Link // if set, it is used in place of the peer's current link
}

// Close releases the path's links, which close unless another path uses them.
func (p Path) Close() {
	if p.peer != nil {
		p.peer.pool.mu.Lock()
		defer p.peer.pool.mu.Unlock()
		p.peer.pool.release(p.peer)
	}
}

// Repin closes the path, and returns one along a route that differs only in its
// pins. Links that the new pins accept stay up.
func (p Path) Repin(route rule.Route) Path {
	if p.peer == nil {
		return p
	}
	pool := p.peer.pool
	pool.mu.Lock()
	defer pool.mu.Unlock()
	next := pool.open(route)
	for from, to := p.peer, next.peer; from != to; from, to = from.via.peer, to.via.peer {
		to.inherit(from)
	}
	pool.release(p.peer)
	return next
}

// Dial connects to a target. The context that it returns ends with the link that
// carries the connection. held is as for sshwire.Transport.Open.
func (p Path) Dial(ctx context.Context, held *sync.WaitGroup, target address.Address, early *stream.Early,
) (stream.Conn, context.Context, error) {
	conn, link, err := p.dial(ctx, held, target, early)
	if link == nil {
		return conn, context.Background(), err
	}
	return conn, link.alive, err
}

func (p Path) dial(ctx context.Context, held *sync.WaitGroup, target address.Address, early *stream.Early) (stream.Conn, *Link, error) {
	if p.peer == nil && len(p.proxies) > 0 && p.proxies[0].IsWebSocket() {
		conn, err := dialWebSocket(ctx, p.proxies[0])
		return conn, nil, err
	}
	if len(p.proxies) > 0 { // the proxy's handshake must come first
		early = nil
	}
	stops := make([]address.Address, 0, len(p.proxies)+1)
	for _, hop := range p.proxies {
		stops = append(stops, hop.Address)
	}
	stops = append(stops, target)
	conn, link, err := p.dialFirst(ctx, held, stops[0], early)
	if err != nil {
		return nil, nil, err
	}
	for i, hop := range p.proxies {
		if hop.IsWebSocket() { // it is the last, and leads to the target by itself
			conn, err = openWebSocket(ctx, conn, hop)
			return conn, link, err
		}
		if err := askProxy(ctx, conn, hop, stops[i+1]); err != nil {
			conn.Reset()
			return nil, nil, fmt.Errorf("%s cannot reach %s: %w", hop, stops[i+1], err)
		}
	}
	return conn, link, nil
}

func (p Path) dialFirst(ctx context.Context, held *sync.WaitGroup, to address.Address, early *stream.Early) (stream.Conn, *Link, error) {
	if p.peer == nil {
		socket, err := stream.Dial(ctx, to)
		return socket, nil, err
	}
	if p.only != nil {
		conn, err := p.only.Dial(ctx, held, to, early)
		return conn, p.only, err
	}
	// If the link fails during the open, the next link is tried, unless early bytes were sent.
	var failed *Link
	for {
		link, err := p.peer.await(ctx, failed)
		if err != nil {
			return nil, nil, err
		}
		conn, err := link.Dial(ctx, held, to, early)
		if err == nil || ctx.Err() != nil || early.Spent() || errors.As(err, new(refusedError)) && link.Stays() {
			return conn, link, err
		}
		failed = link
	}
}

// A State describes a Path at one moment.
type State struct {
	// Link is the one to use, or nil.
	Link *Link
	// Err says why the path's link is down. It is nil for a path that needs none.
	Err error
	// Usable means that a stream would connect, possibly after a short wait.
	Usable bool
	// Changed is closed when the State is out of date.
	Changed <-chan struct{}
}

// State returns the current State.
func (p Path) State() State {
	if p.peer == nil {
		return State{Usable: true}
	}
	p.peer.pool.mu.Lock()
	defer p.peer.pool.mu.Unlock()
	s := State{Link: p.peer.current(), Usable: true, Changed: p.peer.changed}
	if s.Link == nil {
		s.Err = fmt.Errorf("no link to %s: %w", p.peer.route, cmp.Or(p.peer.lastErr, errConnecting))
		s.Usable = p.peer.wasUp && (p.peer.lastErr == nil || time.Since(p.peer.downSince) < reconnectWait)
	}
	return s
}

// TrustedBy reports whether a route with other pins accepts the links in use.
func (p Path) TrustedBy(route rule.Route) bool {
	if p.peer == nil {
		return true
	}
	p.peer.pool.mu.Lock()
	defer p.peer.pool.mu.Unlock()
	for _, link := range p.peer.links {
		if link.alive.Err() == nil && !link.trustedBy(route) {
			return false
		}
	}
	return true
}
