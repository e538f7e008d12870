package broker

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/sessions"
)

// A ListenRequest asks the gateway to listen for a client.
type ListenRequest struct {
	// On may name localhost, which is the loopback address of both families. With port 0 the gateway picks one.
	On address.Address
	// Asked is the address as the client wrote it.
	Asked string
	// Open passes a connection to the client. It may be called before Listen has returned.
	Open func(context.Context, Incoming) (stream.Conn, error)
	// Revoked is called after a listener was cut. It may block until the login ends.
	Revoked func(address.Address)
}

// An Incoming is a connection that a reverse listener has accepted.
type Incoming struct {
	From  net.Addr
	On    address.Address
	Early *stream.Early
	// Held counts the front's goroutines for the stream. The stream's quota is released only when they have ended.
	Held *sync.WaitGroup
}

// A Listener is one login's claim on an address.
type Listener struct {
	login   *Login
	asked   ListenRequest
	request access.Request
	picked  bool // the gateway picked the port

	ctx          context.Context
	end          context.CancelCauseFunc
	releaseQuota func() // may be called more than once

	ipv6 *Listener // the second address of localhost, or nil; guarded by ports.mu
	// links are the IDs of those whose rule the client says that it serves. They are guarded by ports.mu.
	links []string
}

var errCancelled = errors.New("cancelled by the client")

// Listen starts a reverse listener. It audits a refusal, whose error is meant for the client.
func (l *Login) Listen(asked ListenRequest) (*Listener, error) {
	listener, verdict := l.listen(asked)
	if listener == nil {
		return nil, errors.New(l.deny(access.Listen, asked.Asked, &verdict))
	}
	if asked.On.Host == "localhost" {
		listener.addIPv6()
	}
	return listener, nil
}

func (l *Login) listen(asked ListenRequest) (*Listener, access.Verdict) {
	on, err := asked.On.ForListening()
	if err != nil {
		return nil, access.Verdict{Reason: err.Error()}
	}
	release, err := l.account.descriptors.TakeWith(l.account.listeners, 1)
	if err != nil {
		return nil, access.Verdict{Reason: err.Error()}
	}
	picked := on.Path == "" && on.Port == 0
	candidates := []uint16{on.Port}
	if picked {
		l.InTurn(func() { candidates = l.Overview().ListenPorts() })
	}
	var verdict access.Verdict
	for _, on.Port = range candidates {
		listener := &Listener{login: l, asked: asked, picked: picked, releaseQuota: sync.OnceFunc(release)}
		verdict = listener.start(l.ctx, on)
		if verdict.Allowed() {
			return listener, verdict
		}
	}
	release()
	if picked {
		verdict = access.Verdict{Reason: "no port that " + l.who.User + " may listen on there is free"}
	}
	return nil, verdict
}

// addIPv6 listens on ::1 too, if the machine has that address and the user's grants cover it.
// That listener gets its own verdict, and ends with the first one.
func (r *Listener) addIPv6() {
	descriptors, ports := r.login.account.descriptors, &r.login.broker.ports
	if descriptors.Take(1) != nil {
		return
	}
	second := &Listener{login: r.login, asked: r.asked, picked: r.picked, releaseQuota: sync.OnceFunc(func() { descriptors.Release(1) })}
	ports.mu.Lock()
	r.ipv6 = second
	ports.mu.Unlock()
	verdict := second.start(r.ctx, address.Address{Host: "::1", Port: r.Address().Port})
	if !verdict.Allowed() {
		second.releaseQuota()
	}
}

// start admits the listener and binds its address. If the verdict allows it, the listener releases its quota when it ends.
func (r *Listener) start(ctx context.Context, on address.Address) access.Verdict {
	l, b := r.login, r.login.broker
	b.ports.mu.Lock()
	r.request = access.Request{Login: l.who.Login, Action: access.Listen, Target: on}
	r.ctx, r.end = context.WithCancelCause(ctx)
	b.ports.mu.Unlock()
	cutListener := func(cut enforce.Cut) {
		r.close(cut)
		l.notify("no longer listening on %s: %s", on, cut.Reason)
	}
	admission, verdict := b.conf.State.Admit(r.request, cutListener)
	if !verdict.Allowed() {
		r.end(nil)
		return verdict
	}
	if err := b.ports.add(r); err != nil {
		r.end(nil)
		admission.Release()
		return access.Verdict{Reason: err.Error(), ConfigMap: verdict.ConfigMap}
	}
	l.listeners.Add(1)
	activity := b.conf.Audit.Begin(r.ctx, sessions.Listener, l.who.decided(access.Listen, on.String(), &verdict))
	activity.OnDisconnect(cutListener)
	b.wg.Go(func() {
		<-r.ctx.Done()
		b.ports.remove(r)
		r.releaseQuota()
		l.listeners.Add(-1)
		admission.Release()
		activity.End(context.Cause(r.ctx))
		if errors.As(context.Cause(r.ctx), new(enforce.Cut)) {
			r.asked.Revoked(on)
		}
	})
	return verdict
}

// Address returns where it listens. For localhost that is the IPv4 address.
func (r *Listener) Address() address.Address { return r.request.Target }

// SetLinks records which links the listener serves. The client is believed, as it decides where the port leads anyway.
func (r *Listener) SetLinks(links []string) {
	ports := &r.login.broker.ports
	defer ports.broker.conf.Changed()
	ports.mu.Lock()
	defer ports.mu.Unlock()
	r.links = links
}

// Ended reports whether the listener was cancelled or cut, or its login has ended.
func (r *Listener) Ended() bool { return r.ctx.Err() != nil }

// Cancel frees the address and the quota before it returns. Open streams continue.
func (r *Listener) Cancel() {
	r.close(errCancelled)
	r.releaseQuota()
}

// close frees the address before it returns, unless another login holds it too.
func (r *Listener) close(cause error) {
	r.end(cause)
	r.login.broker.ports.remove(r)
}

func (r *Listener) stays() bool { return !r.login.leaving.Load() }

func (r *Listener) open(ctx context.Context, held *sync.WaitGroup, from net.Addr, early *stream.Early) (stream.Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*stream.DialTimeout, errNoAnswer)
	defer cancel()
	return r.asked.Open(ctx, Incoming{From: from, On: r.Address(), Early: early, Held: held})
}

var errNoAnswer = errors.New("the listener's client did not answer")
