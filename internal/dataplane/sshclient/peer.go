package sshclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/policy/rule"
	"github.com/postern-dev/postern/internal/printable"
	"github.com/postern-dev/postern/internal/retry"
)

// For this long after a link is lost, new streams wait for the next one. Later
// they fail at once.
const reconnectWait = 5 * time.Second

var errConnecting = errors.New("connecting")

// A Peer keeps a link up along one route that ends in an SSH hop.
type Peer struct {
	pool    *Pool
	route   rule.Route
	routeID string // the route without its pins
	via     Path   // to that last hop
	stop    context.CancelFunc

	pinnedType string // of the host key that matched last; only maintain uses it

	// Guarded by pool.mu.
	users     int
	links     []*Link // new streams take the last; the others are inherited, or to replicas that are draining
	lastErr   error
	wasUp     bool
	downSince time.Time
	changed   chan struct{} // closed and replaced at each change
}

// current returns the newest link that is alive, or nil.
func (p *Peer) current() *Link {
	for _, link := range slices.Backward(p.links) {
		if link.alive.Err() == nil {
			return link
		}
	}
	return nil
}

// inherit shares those links of another Peer that this one's pins accept, so that editing
// pins does not interrupt their streams. They go first, so that the current link stays the same.
func (p *Peer) inherit(from *Peer) {
	for _, link := range slices.Backward(from.links) {
		if link.alive.Err() == nil && link.trustedBy(p.route) && !slices.Contains(p.links, link) {
			link.owners++
			p.links, p.wasUp = slices.Insert(p.links, 0, link), true
			p.announce()
		}
	}
}

func (p *Peer) announce() {
	close(p.changed)
	p.changed = make(chan struct{})
	p.pool.conf.Changed()
}

// maintain connects whenever there is no link, or only one to a peer that is
// draining. That link stays in use until the next is up.
func (p *Peer) maintain(ctx context.Context) {
	log := p.pool.conf.Log.WithValues("peer", p.route.String())
	var backoff retry.Backoff
	var logLimit retry.LogLimiter
	for ctx.Err() == nil {
		p.pool.mu.Lock()
		link := p.current()
		p.pool.mu.Unlock()
		if link != nil && link.Stays() {
			began := time.Now()
			select {
			case <-ctx.Done():
				return
			case <-link.staying.Done():
			}
			log.Info("reconnecting the link", "cause", printable.String(context.Cause(link.staying).Error()))
			p.recordError(context.Cause(link.staying), true)
			if time.Since(began) > reconnectWait {
				backoff = retry.Backoff{}
			}
			backoff.Wait(ctx)
			continue
		}

		hadLink := link != nil
		if via := p.via.State(); hadLink && via.Link != nil && !via.Link.Stays() {
			select { // a link made through a hop that is draining would be no better
			case <-via.Changed:
			case <-link.alive.Done():
			case <-ctx.Done():
			}
			continue
		}
		link, err := p.connect(ctx)
		if err == nil {
			p.adopt(link)
			logLimit = retry.LogLimiter{}
			log.Info("the link is up", "hostKey", link.hostKey, "fast", link.transport.Fast())
			if !link.Stays() {
				backoff.Wait(ctx)
			}
		} else if ctx.Err() == nil {
			err = errors.New(printable.String(err.Error())) // it may quote the peer
			p.recordError(err, hadLink)
			if logLimit.Allow(err) {
				log.Error(err, "cannot link, and will keep trying")
			}
			backoff.Wait(ctx)
		}
	}
}

func (p *Peer) recordError(err error, hadLink bool) {
	p.pool.mu.Lock()
	defer p.pool.mu.Unlock()
	p.lastErr = err
	if hadLink {
		p.downSince = time.Now()
	}
	p.announce()
}

func (p *Peer) adopt(link *Link) {
	p.pool.mu.Lock()
	defer p.pool.mu.Unlock()
	if p.users == 0 {
		p.pool.wg.Go(func() { _ = link.transport.Close() })
		return
	}
	link.owners++
	p.links = append(slices.DeleteFunc(p.links, func(l *Link) bool { return l.alive.Err() != nil }), link)
	p.lastErr, p.wasUp = nil, true
	p.announce()
}

// await returns a link other than failed. It waits for one until reconnectWait after the last link was lost.
func (p *Peer) await(ctx context.Context, failed *Link) (*Link, error) {
	for {
		p.pool.mu.Lock()
		link, changed, lastErr, left := p.current(), p.changed, p.lastErr, reconnectWait-time.Since(p.downSince)
		if len(p.links) > 0 && (lastErr == nil || link != nil) { // maintain has not yet noticed that the link was lost
			left = reconnectWait
		}
		p.pool.mu.Unlock()
		if link != nil && link != failed {
			return link, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(left):
			return nil, fmt.Errorf("no link to %s: %w", p.route, cmp.Or(lastErr, errConnecting))
		}
	}
}
