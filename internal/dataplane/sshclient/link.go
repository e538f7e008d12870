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
	route     rule.Route // ends with this hop; its pins are those of whoever dialled
	parent    *Link      // that carries it, if one does
	hostKey   string     // fingerprint
	conn      ssh.Conn
	transport *sshwire.Transport
	incoming  *quota.Quota // the streams that the peer has opened
	owners    int          // the Peers that keep it open; guarded by pool.mu

	alive   context.Context // its cause says how the link ended
	staying context.Context // ends, too, when the peer or one before it is draining

	// x/crypto/ssh has one request under way at a time. Listens queue here instead,
	// where they can give up, and retries queue before that.
	askTurn, retryTurn *semaphore.Weighted

	mu        sync.Mutex
	listeners map[address.Address]*listener
}

func newLink(pool *Pool, route rule.Route, parent *Link, hostKey string, conn ssh.Conn, transport *sshwire.Transport) *Link {
	return &Link{
		pool: pool, route: route, parent: parent, hostKey: hostKey, conn: conn, transport: transport,
		askTurn: semaphore.NewWeighted(1), retryTurn: semaphore.NewWeighted(1), listeners: map[address.Address]*listener{},
	}
}

var errPeerLeaving = errors.New("the peer is draining")

func (l *Link) start(channels <-chan ssh.NewChannel, requests <-chan *ssh.Request) {
	var end, leave context.CancelCauseFunc
	l.alive, end = context.WithCancelCause(context.Background())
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
				leave(errPeerLeaving)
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
			defer context.AfterFunc(l.parent.staying, func() { leave(errPeerLeaving) })()
		}
		err := l.transport.KeepAlive(l.conn, func() time.Duration { return sshwire.FailoverTimeout })
		if errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed) {
			err = errors.New("the connection was closed")
		}
		end(fmt.Errorf("the link was lost: %w", err))
		l.pool.forget(l)
	})
}

// Stays reports whether the link is up, and its peer is not draining.
func (l *Link) Stays() bool { return l.staying.Err() == nil }

// Leaves is closed once Stays is false.
func (l *Link) Leaves() <-chan struct{} { return l.staying.Done() }

// trustedBy reports whether a route to the same peer accepts every host key on
// the way.
func (l *Link) trustedBy(route rule.Route) bool {
	for ; l != nil; l = l.parent {
		if !route[len(l.route)-1].Trusts(l.hostKey) {
			return false
		}
	}
	return true
}

// dial has the peer connect to a target.
func (l *Link) dial(ctx context.Context, held *sync.WaitGroup, target address.Address, early *stream.Early) (stream.Conn, error) {
	request := sshwire.Request{Endpoint: sshwire.EndpointOf(target), OriginHost: "0.0.0.0"}
	request.Host = target.LookupName()
	channel, err := l.transport.Open(ctx, held, l.conn, request, early)
	if refusal, ok := errors.AsType[*stream.Refusal](err); ok {
		reason := strings.TrimPrefix(refusal.Reason, target.String()+": ")
		return nil, refused{fmt.Sprintf("%s refused to dial %s: %.300s", l.hop(), target, printable.String(reason))}
	}
	return channel, err
}

// refused is an answer from a peer, as against the lack of one.
type refused struct{ message string }

func (r refused) Error() string { return r.message }

func (l *Link) hop() rule.Hop { return l.route[len(l.route)-1] }
