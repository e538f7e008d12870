package gateway

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/address"
	"github.com/postern-dev/postern/internal/sshwire"
	"github.com/postern-dev/postern/internal/stream"
)

// reverseListeners are the addresses that clients have the gateway listen on.
// One user may hold an address from several logins: replicas of a peer, or a
// client that is back before its old connection is known to be dead.
type reverseListeners struct {
	server *Server

	mu        sync.Mutex // taken inside a cut, so never held while admitting
	byAddress map[address.Address]*reverseListener
}

type reverseListener struct {
	net.Listener
	holders []*holder // while it is open, never empty; the one most likely to answer is first
}

func (r *reverseListeners) add(h *holder) error {
	defer r.server.conf.Changed()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.server.draining.Load() {
		return errDraining
	}
	if h.ended.Err() != nil {
		return context.Cause(h.ended)
	}
	if held := r.byAddress[h.request.Target]; held != nil {
		if h.chosen || held.holders[0].login.who.User != h.login.who.User {
			return errors.New("someone else is listening there")
		}
		held.holders = slices.Insert(held.holders, 0, h)
		return nil
	}
	listener, err := stream.Listen(h.ended, h.request.Target)
	if err != nil {
		return err
	}
	held := &reverseListener{Listener: listener, holders: []*holder{h}}
	if r.byAddress == nil {
		r.byAddress = map[address.Address]*reverseListener{}
	}
	r.byAddress[h.request.Target] = held
	r.server.wg.Go(func() {
		stream.Accept(listener, &r.server.wg, func(conn net.Conn) { r.forward(held, stream.NewSocket(conn)) })
	})
	return nil
}

func (r *reverseListeners) remove(h *holder) {
	defer r.server.conf.Changed()
	r.mu.Lock()
	defer r.mu.Unlock()
	held := r.byAddress[h.request.Target]
	if held == nil {
		return
	}
	if held.holders = slices.DeleteFunc(held.holders, func(other *holder) bool { return other == h }); len(held.holders) == 0 {
		_ = held.Close()
		delete(r.byAddress, h.request.Target)
	}
}

func (r *reverseListeners) ports() (staying, leaving []uint16) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for on, held := range r.byAddress {
		switch {
		case !on.OpenToOthers():
		case slices.ContainsFunc(held.holders, (*holder).stays):
			staying = append(staying, on.Port)
		default:
			leaving = append(leaving, on.Port)
		}
	}
	return staying, leaving
}

func (h *holder) stays() bool { return !h.login.peerLeaving.Load() }

func (r *reverseListeners) closeAll() {
	defer r.server.conf.Changed()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, held := range r.byAddress {
		_ = held.Close()
	}
	clear(r.byAddress)
}

// forward gives a connection to the first holder that answers.
func (r *reverseListeners) forward(held *reverseListener, socket stream.Socket) {
	r.mu.Lock()
	holders := slices.Clone(held.holders)
	r.mu.Unlock()
	holders = stream.Prefer(holders, (*holder).stays)

	if len(holders) == 0 {
		socket.Reset()
		return
	}
	if err := r.server.conf.Audit.Err(); err != nil {
		socket.Reset()
		holders[0].noteFailure(err)
		return
	}
	streams := &holders[0].login.account.streams // all holders are one user
	if err := streams.take(); err != nil {
		socket.Reset()
		holders[0].noteFailure(err)
		return
	}
	defer streams.give()

	if len(holders) == 1 { // with no other to fall back on, the first bytes can go with the open
		h, early := holders[0], stream.NewEarly(socket)
		_, err := h.login.carry(h.streams, h.request, socket, early, func(ctx context.Context) (stream.Conn, error) {
			return h.open(ctx, socket.RemoteAddr(), early)
		})
		h.noteFailure(err)
		return
	}

	channel, way, err := stream.First(context.Background(), len(holders), func(ctx context.Context, way int) (stream.Conn, error) {
		return holders[way].open(ctx, socket.RemoteAddr(), nil)
	})
	if err != nil {
		socket.Reset()
		holders[0].noteFailure(err)
		return
	}
	h := holders[way]
	r.prefer(held, h)
	if verdict, _ := h.login.carry(h.streams, h.request, socket, nil, func(context.Context) (stream.Conn, error) { return channel, nil }); !verdict.Allowed {
		channel.Reset()
	}
}

func (h *holder) noteFailure(err error) {
	if err != nil {
		h.login.conf.Audit.Fail(h.login.subject(access.Listen, h.request.Target.String(), access.Verdict{}), err)
	}
}

func (r *reverseListeners) prefer(held *reverseListener, h *holder) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.Index(held.holders, h); i > 0 {
		held.holders[0], held.holders[i] = h, held.holders[0]
	}
}

// open tells the holder's client of a connection.
func (h *holder) open(ctx context.Context, from net.Addr, early *stream.Early) (stream.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*stream.DialTimeout)
	defer cancel()
	select {
	case <-h.answered:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	l, target := h.login, h.request.Target
	if target.Path != "" {
		emptyString := make([]byte, 4)
		return l.transport.Open(ctx, &l.wg, l.conn, sshwire.ForwardedSocket, ssh.Marshal(sshwire.OpenSocket{Path: target.Path, Reserved: emptyString}), early)
	}
	origin := from.(*net.TCPAddr).AddrPort()
	return l.transport.Open(ctx, &l.wg, l.conn, sshwire.ForwardedTCP, ssh.Marshal(sshwire.OpenTCP{
		Host: h.askedHost, Port: uint32(target.Port),
		OriginHost: origin.Addr().Unmap().String(), OriginPort: uint32(origin.Port()),
	}), early)
}
