// Package sshclient is the SSH client: it keeps connections to peers up, and dials and
// listens through them and through proxies. It imports nothing of Kubernetes.
package sshclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/semaphore"

	"github.com/postern-dev/postern/internal/dataplane/quota"
	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/rule"
	"github.com/postern-dev/postern/internal/printable"
)

// A Link is one SSH connection to a peer.
type Link struct {
	pool      *Pool
	route     rule.Route // ends with this hop; its pins are those of the Peer that connected
	parent    *Link      // the link that carries this one, or nil
	hostKey   string     // fingerprint
	conn      ssh.Conn
	transport *sshwire.Transport
	incoming  *quota.Quota // the streams that the peer has opened
	dials     atomic.Pointer[func(sshwire.Offer)]
	owners    int // the Peers that keep it open; guarded by pool.mu

	alive   context.Context // its cause says how the link ended
	staying context.Context // also ends when the peer or an earlier hop is draining
	end     context.CancelCauseFunc

	// x/crypto/ssh sends one request at a time. Listen requests wait for askTurn instead of inside
	// the library, so that they can be cancelled. Retries first wait for retryTurn.
	askTurn, retryTurn *semaphore.Weighted

	mu        sync.Mutex
	listeners map[address.Address]*listener
}

// ErrPeerLeaving is why a link does not stay although it is up.
var ErrPeerLeaving = errors.New("the peer is draining")

func (l *Link) start(channels <-chan ssh.NewChannel, requests <-chan *ssh.Request) {
	var leave context.CancelCauseFunc
	l.alive, l.end = context.WithCancelCause(context.Background())
	l.staying, leave = context.WithCancelCause(l.alive)
	l.incoming = quota.New("the peer", quota.Streams, l.pool.conf.MaxIncomingStreams)
	wg := &l.pool.wg
	wg.Go(func() {
		l.transport.Serve(wg, channels, sshwire.Handler{Reserve: l.reserveStream, Stream: l.forwarded})
	})
	wg.Go(func() {
		for request := range requests {
			switch request.Type {
			case sshwire.Leaving:
				leave(ErrPeerLeaving)
			case sshwire.Unlistened:
				l.unlistened(request.Payload)
			}
			_ = request.Reply(false, nil)
		}
	})
	wg.Go(func() {
		select {
		case <-l.pool.leaving:
			_, _, _ = l.conn.SendRequest(sshwire.Leaving, false, nil)
		case <-l.alive.Done():
		}
	})
	wg.Go(func() {
		if l.parent != nil {
			defer context.AfterFunc(l.parent.staying, func() { leave(ErrPeerLeaving) })()
		}
		err := l.transport.KeepAlive(l.conn, func() time.Duration { return sshwire.FailoverTimeout })
		if errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed) {
			err = errors.New("the connection was closed")
		}
		l.end(fmt.Errorf("the link was lost: %w", err))
	})
}

// Stays reports whether the link is up, and its peer is not draining.
func (l *Link) Stays() bool { return l.staying.Err() == nil }

// Leaves is closed once Stays is false.
func (l *Link) Leaves() <-chan struct{} { return l.staying.Done() }

// Staying ends once Stays is false.
func (l *Link) Staying() context.Context { return l.staying }

// Alive ends with the link.
func (l *Link) Alive() context.Context { return l.alive }

// Err says why Stays is false, and is nil until then.
func (l *Link) Err() error { return context.Cause(l.staying) }

// Close ends the link and its streams.
func (l *Link) Close(cause error) {
	l.end(cause)
	_ = l.transport.Close()
}

// CloseIfSilent pings the peer, and closes the link if nothing arrives within limit. It returns after that time, or when ctx ends.
func (l *Link) CloseIfSilent(ctx context.Context, limit time.Duration, cause error) {
	if l.transport.SilentFor(ctx, &l.pool.wg, l.conn, limit) {
		l.Close(cause)
	}
}

// trustedBy reports whether a route to the same peer accepts the host key of every hop.
func (l *Link) trustedBy(route rule.Route) bool {
	for ; l != nil; l = l.parent {
		if !route[len(l.route)-1].Trusts(l.hostKey) {
			return false
		}
	}
	return true
}

// DialAsGuest is like Dial, for a link that has yet to sign in.
func (l *Link) DialAsGuest(ctx context.Context, held *sync.WaitGroup, target address.Address) (stream.Conn, error) {
	return l.transport.OpenChannel(ctx, held, l.conn, sshwire.Request{Endpoint: sshwire.EndpointOf(target), OriginHost: "0.0.0.0"})
}

// Dial has the peer connect to a target. The error of a refusal wraps a *stream.Refusal. held is as for sshwire.Transport.Open.
func (l *Link) Dial(ctx context.Context, held *sync.WaitGroup, target address.Address, early *stream.Early) (stream.Conn, error) {
	channel, err := l.Open(ctx, held, sshwire.DialRequest(target), early)
	if refusal, ok := errors.AsType[*stream.Refusal](err); ok {
		reason := strings.TrimPrefix(refusal.Reason, target.String()+": ")
		return nil, refusedError{fmt.Sprintf("%s refused to dial %s: %.300s", l.hop(), target, printable.String(reason)), refusal}
	}
	return channel, err
}

// Open is sshwire.Transport.Open on the link.
func (l *Link) Open(ctx context.Context, held *sync.WaitGroup, request sshwire.Request, early *stream.Early) (stream.Conn, error) {
	return l.transport.Open(ctx, held, l.conn, request, early)
}

// AcceptDials lets the peer ask for more than the connections of reverse listeners. serve decides those requests.
func (l *Link) AcceptDials(serve func(sshwire.Offer)) { l.dials.Store(&serve) }

// AnnounceSite tells the peer that it may now open such streams.
func (l *Link) AnnounceSite() { _, _, _ = l.conn.SendRequest(sshwire.Site, false, nil) }

// HostKey returns the fingerprint of the key that the peer has proved.
func (l *Link) HostKey() string { return l.hostKey }

// Address returns the peer's, as the route has it.
func (l *Link) Address() string { return l.hop().Address.String() }

// refusedError means that the peer answered, and refused.
type refusedError struct {
	message string
	refusal *stream.Refusal
}

func (r refusedError) Error() string { return r.message }
func (r refusedError) Unwrap() error { return r.refusal }

func (l *Link) hop() rule.Hop { return l.route[len(l.route)-1] }
