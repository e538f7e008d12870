package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/address"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/sshwire"
	"github.com/postern-dev/postern/internal/stream"
)

// dial serves -L, -D, -J and -W.
func (l *login) dial(ctx context.Context, channel sshwire.Offer) {
	target, asked, err := dialTarget(channel)
	refuse := func(verdict access.Verdict) {
		_ = channel.Reject(ssh.Prohibited, l.deny(access.Dial, asked, verdict))
	}
	if err != nil {
		refuse(access.Verdict{Reason: err.Error()})
		return
	}

	request := access.Request{Login: l.who, Action: access.Dial, Target: target}
	verdict, err := l.resolve(ctx, &request)
	if err == nil && !verdict.Allowed {
		refuse(verdict)
		return
	}
	var socket stream.Socket
	if err == nil {
		socket, request.Dialled, err = l.connect(ctx, target, verdict.Addresses)
	}
	if err != nil {
		l.conf.Audit.Fail(l.subject(access.Dial, asked, verdict), err)
		_ = channel.Reject(ssh.ConnectionFailed, config.Printable(asked+": "+err.Error()))
		return
	}

	verdict, _ = l.carry(ctx, request, socket, nil, func(context.Context) (stream.Conn, error) { return channel.Take() })
	if !verdict.Allowed {
		refuse(verdict)
	}
}

// dialTarget also returns the target as the client wrote it.
func dialTarget(channel sshwire.Offer) (target address.Address, asked string, err error) {
	if channel.ChannelType() == sshwire.DirectSocket {
		var open sshwire.OpenSocket
		if err := ssh.Unmarshal(channel.ExtraData(), &open); err != nil {
			return target, "", err
		}
		target, err = address.Socket(open.Path)
		return target, address.SocketScheme + open.Path, err
	}
	var open sshwire.OpenTCP
	if err := ssh.Unmarshal(channel.ExtraData(), &open); err != nil {
		return target, "", err
	}
	target, err = address.TCP(open.Host, open.Port)
	return target, net.JoinHostPort(open.Host, strconv.FormatUint(uint64(open.Port), 10)), err
}

// resolve decides the request, after looking its name up once if that matters.
func (l *login) resolve(ctx context.Context, request *access.Request) (access.Verdict, error) {
	byName := l.conf.State.Decide(*request)
	if !byName.Unresolved {
		return byName, nil
	}
	ctx, cancel := context.WithTimeout(ctx, stream.DialTimeout)
	defer cancel()
	ips, err := l.conf.Resolver.LookupNetIP(ctx, "ip", request.Target.Host)
	if err == nil && len(ips) > 0 {
		request.Resolved = ips
		return l.conf.State.Decide(*request), nil
	}
	if byName.Reason != "" { // whether the name exists is not for them to learn
		return byName, nil
	}
	cause := "no address"
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok {
		cause = dnsErr.Err
	}
	return byName, fmt.Errorf("the gateway cannot resolve the name: %s", cause)
}

// connect dials the very addresses that were judged, never the name.
func (l *login) connect(ctx context.Context, target address.Address, ips []netip.Addr) (stream.Socket, netip.Addr, error) {
	if l.draining.Load() {
		return stream.Socket{}, netip.Addr{}, errDraining
	}
	if err := l.conf.Audit.Err(); err != nil {
		return stream.Socket{}, netip.Addr{}, err
	}
	if target.Path != "" {
		socket, err := stream.Dial(ctx, target)
		return socket, netip.Addr{}, err
	}
	socket, way, err := stream.First(ctx, len(ips), func(ctx context.Context, way int) (stream.Socket, error) {
		return stream.Dial(ctx, address.Address{Host: ips[way].String(), Port: target.Port})
	})
	if err != nil {
		return socket, netip.Addr{}, err
	}
	return socket, ips[way], nil
}
