package sshclient

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/semaphore"

	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/printable"
)

// An Incoming is a connection that a peer's listener has accepted. Call either Accept or Refuse, once.
// After a refusal the peer may offer the connection to another replica.
type Incoming struct {
	sshwire.Offer
	// Source is the client's address, as the peer reports it.
	Source string
	// Alive ends with the link that the connection came over.
	Alive context.Context
}

type listener struct {
	serve func(Incoming)
	end   context.CancelCauseFunc
}

var errUnlistened = errors.New("the peer cut the listener")

// Listen has the peer listen on an address, calls listening once it does, and
// then serve for each connection. It returns why that ended: the peer's refusal,
// the end of ctx or of the link, or a cut. First attempts go ahead of retries, so that
// rules which keep failing do not delay the others.
func (l *Link) Listen(ctx context.Context, on address.Address, retry bool, listening func(), serve func(Incoming)) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer context.AfterFunc(l.alive, func() { end(context.Cause(l.alive)) })()

	// The listener is registered before the request is sent, so that no early connection is lost.
	l.mu.Lock()
	if l.listeners[on] != nil {
		l.mu.Unlock()
		return fmt.Errorf("another rule listens on %s at %s", on, l.hop())
	}
	l.listeners[on] = &listener{serve, end}
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.listeners, on)
	}()

	listen, cancel, payload := sshwire.ListenTCP, sshwire.CancelTCP, ssh.Marshal(sshwire.BindTCP{Host: on.Host, Port: uint32(on.Port)})
	if on.Path != "" {
		listen, cancel, payload = sshwire.ListenSocket, sshwire.CancelSocket, ssh.Marshal(sshwire.BindSocket{Path: on.Path})
	}
	ok, reply, err := l.ask(ctx, listen, payload, retry)
	if err != nil {
		return err
	}
	if !ok {
		refusal := sshwire.Refusal{Reason: on.String() + ": is the port busy, or forwarding not allowed?"}
		_ = ssh.Unmarshal(reply, &refusal)
		return fmt.Errorf("%s refused to listen on %.300s", l.hop(), printable.String(refusal.Reason))
	}
	listening()
	<-ctx.Done()
	_, _, _ = l.conn.SendRequest(cancel, false, payload)
	return context.Cause(ctx)
}

// NameListener tells a postern which links a listener belongs to, if any.
func (l *Link) NameListener(on address.Address, links []string) {
	if links != nil && on.Path == "" && l.transport.PeerIsPostern() {
		_, _, _ = l.conn.SendRequest(sshwire.NameListener, false, ssh.Marshal(sshwire.ListenerName{Port: uint32(on.Port), Links: links}))
	}
}

func (l *Link) ask(ctx context.Context, request string, payload []byte, retry bool) (ok bool, reply []byte, err error) {
	turns := []*semaphore.Weighted{l.askTurn}
	if retry {
		turns = []*semaphore.Weighted{l.retryTurn, l.askTurn}
	}
	for _, turn := range turns {
		if turn.Acquire(ctx, 1) != nil {
			return false, nil, context.Cause(ctx)
		}
		defer turn.Release(1)
	}
	// This blocks only while the link is stuck, which its keepalive ends.
	ok, reply, err = l.conn.SendRequest(request, true, payload)
	if err != nil {
		err = fmt.Errorf("the link to %s was lost: %w", l.hop(), err)
	}
	return ok, reply, err
}

func (l *Link) unlistened(payload []byte) {
	var bound sshwire.Bound
	_ = ssh.Unmarshal(payload, &bound)
	if on, err := address.ParseListen(bound.Address); err == nil {
		if found := l.listenerFor(on); found != nil {
			found.end(errUnlistened)
		}
	}
}

func (l *Link) listenerFor(on address.Address) *listener {
	l.mu.Lock()
	defer l.mu.Unlock()
	if found := l.listeners[on]; found != nil || on.Path != "" || sshwire.IsPostern(l.conn.ServerVersion()) {
		return found
	}
	// Not every other server echoes the host that was asked for. A guess between two
	// rules could lead to the wrong target.
	var only *listener
	for asked, found := range l.listeners {
		if asked.Port == on.Port && asked.Path == "" {
			if only != nil {
				return nil
			}
			only = found
		}
	}
	return only
}

func (l *Link) reserveStream() (release func(), refusal *stream.Refusal) {
	if err := l.incoming.Take(); err != nil {
		return nil, &stream.Refusal{Code: stream.OverLimit, Reason: err.Error()}
	}
	return l.incoming.Release, nil
}

// forwarded serves a stream that the peer opens. Without AcceptDials, it can reach only what a rule exports over this link.
func (l *Link) forwarded(offer sshwire.Offer) {
	if serve := l.dials.Load(); serve != nil && !offer.Forwarded {
		(*serve)(offer)
		return
	}
	var found *listener
	if offer.Forwarded && offer.Port <= math.MaxUint16 {
		found = l.listenerFor(address.Address{Host: offer.Host, Port: uint16(offer.Port), Path: offer.Path})
	}
	if found == nil {
		offer.Refuse(&stream.Refusal{Code: stream.Prohibited, Reason: "no rule listens there"})
		return
	}
	in := Incoming{Offer: offer, Alive: l.alive}
	if ip := net.ParseIP(offer.OriginHost); ip != nil {
		in.Source = net.JoinHostPort(ip.String(), strconv.FormatUint(uint64(offer.OriginPort), 10))
	}
	found.serve(in)
}
