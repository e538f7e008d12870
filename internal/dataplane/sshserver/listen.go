package sshserver

import (
	"context"
	"net"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
)

// A forward is a reverse listener that the client can cancel.
type forward struct {
	*broker.Listener
	anyPort bool // the client asked for port 0
}

// listen serves -R.
func (l *login) listen(admitted *broker.Login, request *ssh.Request) {
	refuse := func(reason string) { _ = request.Reply(false, ssh.Marshal(sshwire.Refusal{Reason: reason})) }
	asked, on, err := decodeListen(request)
	if err != nil {
		refuse(admitted.Deny(access.Listen, asked.String(), err))
		return
	}
	answered := make(chan struct{}) // the client must get the reply before any connection or notice for this listener
	defer close(answered)
	listener, err := admitted.Listen(broker.ListenRequest{
		On: on, Asked: asked.String(),
		Open: func(ctx context.Context, incoming broker.Incoming) (stream.Conn, error) {
			select {
			case <-answered:
				return l.transport.Open(ctx, incoming.Held, l.conn, forwardedRequest(asked.Host, incoming), incoming.Early)
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
		},
		Revoked: func(bound address.Address) {
			if l.isLink { // the peer then retries, and listens again as soon as its grant is restored
				<-answered
				_, _, _ = l.conn.SendRequest(sshwire.Unlistened, false, ssh.Marshal(sshwire.Bound{Address: bound.String()}))
			}
		},
	})
	if err != nil {
		refuse(err.Error())
		return
	}
	added := forward{Listener: listener, anyPort: !asked.IsSocket && asked.Port == 0}
	l.forwards = append(slices.DeleteFunc(l.forwards, forward.Ended), added)
	var reply []byte
	if added.anyPort {
		reply = ssh.Marshal(sshwire.BoundPort{Port: uint32(listener.Address().Port)})
	}
	_ = request.Reply(true, reply)
}

// forwardedRequest echoes the host verbatim, as clients look their forwards up by it.
func forwardedRequest(askedHost string, incoming broker.Incoming) sshwire.Request {
	request := sshwire.Request{Forwarded: true, Endpoint: sshwire.EndpointOf(incoming.On)}
	request.Host = askedHost
	if from, ok := incoming.From.(*net.TCPAddr); ok {
		request.OriginHost, request.OriginPort = ipOf(from).String(), uint32(from.AddrPort().Port())
	}
	return request
}

// decodeListen returns the address of a listen or cancel request, as written and in its canonical form.
func decodeListen(request *ssh.Request) (asked sshwire.Endpoint, on address.Address, err error) {
	if request.Type == sshwire.ListenSocket || request.Type == sshwire.CancelSocket {
		var bind sshwire.BindSocket
		err = ssh.Unmarshal(request.Payload, &bind)
		asked = sshwire.Endpoint{IsSocket: true, Path: bind.Path}
	} else {
		var bind sshwire.BindTCP
		err = ssh.Unmarshal(request.Payload, &bind)
		asked = sshwire.Endpoint{Host: bind.Host, Port: bind.Port}
	}
	if err == nil {
		on, err = asked.Address()
	}
	return asked, on, err
}

// nameListener ignores a long payload, because the names go into the replica's report.
func (l *login) nameListener(payload []byte) {
	const longest = 128
	var name sshwire.ListenerName
	if len(payload) > longest || ssh.Unmarshal(payload, &name) != nil {
		return
	}
	for _, f := range l.forwards {
		if uint32(f.Address().Port) == name.Port {
			f.SetLinks(name.Links)
		}
	}
}

func (l *login) cancelListen(request *ssh.Request) bool {
	_, on, err := decodeListen(request)
	if err == nil {
		on, err = on.ForListening()
	}
	i := slices.IndexFunc(l.forwards, func(f forward) bool {
		bound := f.Address()
		if f.anyPort && on.Port == 0 { // some clients cancel with port 0 instead of the assigned port
			bound.Port = 0
		}
		return bound == on
	})
	if err != nil || i < 0 {
		return false
	}
	l.forwards[i].Cancel()
	l.forwards = slices.Delete(l.forwards, i, i+1)
	return true
}
