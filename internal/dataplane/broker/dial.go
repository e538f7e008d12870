package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/printable"
)

// Dial connects to a target, calls accept for the client's side, and returns when the stream has ended.
// If it returns a refusal, it has audited that and has not called accept. asked is the target as the
// client wrote it. The caller holds a reservation from ReserveStream.
func (l *Login) Dial(target address.Address, asked string, accept func() (stream.Conn, error)) *stream.Refusal {
	prohibited := func(verdict *access.Verdict) *stream.Refusal {
		return &stream.Refusal{Code: stream.Prohibited, Reason: l.deny(access.Dial, asked, verdict), MayAsk: verdict.Offer != nil}
	}
	request := &access.Request{Login: l.who.Login, Action: access.Dial, Target: target}
	failed := func(code stream.RefusalCode, verdict *access.Verdict, err error) *stream.Refusal {
		err = cmp.Or(context.Cause(l.ctx), err)
		l.broker.conf.Audit.Fail(l.who.decided(access.Dial, asked, verdict), err)
		return &stream.Refusal{Code: code, Reason: printable.String(asked + ": " + err.Error())}
	}
	// The user has a grant by now, and so may learn the state of the Service.
	unreachable := func(verdict *access.Verdict, err error) *stream.Refusal {
		if cause := l.broker.conf.State.Table().ExplainFailure(verdict.Service, target.Port); cause != nil {
			err = fmt.Errorf("%w (%w)", cause, err)
		}
		return failed(stream.ConnectFailed, verdict, err)
	}

	verdict, err := l.resolve(request)
	if err != nil {
		return unreachable(verdict, err)
	}
	if !verdict.Allowed() {
		return prohibited(verdict)
	}
	for _, ip := range verdict.Addresses {
		if err := l.broker.conf.State.Table().CheckPort(ip, target.Port); err != nil {
			return failed(stream.ConnectFailed, verdict, err)
		}
	}
	if err := l.account.descriptors.Take(1); err != nil {
		return failed(stream.OverLimit, verdict, err)
	}
	defer l.account.descriptors.Release(1)
	socket, dialled, err := l.connect(target, verdict.Addresses)
	if err != nil {
		return unreachable(verdict, err)
	}
	request.Dialled = dialled
	verdict, _ = l.carry(request, socket, nil, func(context.Context) (stream.Conn, error) { return accept() })
	if !verdict.Allowed() {
		return prohibited(verdict)
	}
	return nil
}

// resolve decides the request. If the verdict depends on the target's addresses, it looks the name up.
func (l *Login) resolve(request *access.Request) (*access.Verdict, error) {
	byName := l.broker.decide(request)
	if !byName.Unresolved() {
		return byName, nil
	}
	name := byName.Lookup
	ips, err := l.broker.lookups.lookUp(l.ctx, l.account, name)
	for _, fallback := range byName.Fallbacks {
		// Any other error leaves open whether the name is a Service's, and a denial may depend on that.
		if dnsErr, ok := errors.AsType[*net.DNSError](err); !ok || !dnsErr.IsNotFound {
			break
		}
		name = fallback
		ips, err = l.broker.lookups.lookUp(l.ctx, l.account, name)
	}
	if err == nil && len(ips) > 0 {
		request.Resolved, request.LookedUp = ips, name
		verdict := l.broker.decide(request)
		if byName.Outcome == access.RefusedByName && !verdict.Allowed() && verdict.Service.Name != "" && verdict.Offer == nil {
			*verdict = verdict.ShownAs(*byName) // as if the Service did not exist
		}
		return verdict, nil
	}
	if byName.Outcome == access.RefusedByName { // the user must not learn whether the name exists
		return byName, nil
	}
	if byName.IfService != nil { // nor whether a Service exists that they are denied
		return byName.IfService, nil
	}
	cause := "no address"
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok {
		cause = dnsErr.Err
	} else if err != nil {
		cause = err.Error()
	}
	return byName, fmt.Errorf("the gateway cannot resolve the name: %s", cause)
}

// connect dials the addresses that the verdict allows, never the name. The caller has taken a descriptor for the first attempt.
func (l *Login) connect(target address.Address, ips []netip.Addr) (stream.Socket, netip.Addr, error) {
	if err := l.broker.acceptErr(); err != nil {
		return stream.Socket{}, netip.Addr{}, err
	}
	if target.Path != "" {
		socket, err := stream.Dial(l.ctx, target)
		return socket, netip.Addr{}, err
	}
	socket, winner, err := stream.First(l.ctx, len(ips), func(ctx context.Context, i int) (stream.Socket, error) {
		if i > 0 { // it may run in parallel with the earlier attempts
			if err := l.account.descriptors.Take(1); err != nil {
				return stream.Socket{}, err
			}
			defer l.account.descriptors.Release(1)
		}
		return stream.Dial(ctx, address.Address{Host: ips[i].String(), Port: target.Port})
	})
	if err != nil {
		return socket, netip.Addr{}, err
	}
	return socket, ips[winner], nil
}
