package broker

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
)

// ports are the addresses that clients have the gateway listen on.
// One user may hold an address from several logins: replicas of a peer, or a
// client that reconnects before its old connection is known to be dead.
type ports struct {
	broker *Broker

	mu        sync.Mutex // a cut's callback takes it, so it must not be held during Admit
	byAddress map[address.Address]*port
}

type port struct {
	net.Listener
	holders []*Listener // never empty while the port is open; the one most likely to answer is first
}

func (p *ports) add(holder *Listener) error {
	defer p.broker.conf.Changed()
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.broker.acceptErr(); err != nil {
		return err
	}
	if holder.Ended() {
		return context.Cause(holder.ctx)
	}
	if bound := p.byAddress[holder.Address()]; bound != nil {
		if holder.picked || bound.holders[0].login.User() != holder.login.User() {
			return errors.New("someone else is listening there")
		}
		bound.holders = slices.Insert(bound.holders, 0, holder)
		return nil
	}
	listener, err := stream.Listen(holder.ctx, holder.Address())
	if err != nil {
		return err
	}
	bound := &port{Listener: listener, holders: []*Listener{holder}}
	p.byAddress[holder.Address()] = bound
	p.broker.wg.Go(func() {
		stream.Accept(listener, &p.broker.wg, func(conn net.Conn) { p.forward(bound, stream.NewSocket(conn)) })
	})
	return nil
}

func (p *ports) remove(holder *Listener) {
	defer p.broker.conf.Changed()
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; holder != nil; holder = holder.ipv6 {
		bound := p.byAddress[holder.Address()]
		if bound == nil {
			continue
		}
		bound.holders = slices.DeleteFunc(bound.holders, func(other *Listener) bool { return other == holder })
		if len(bound.holders) == 0 {
			_ = bound.Close()
			delete(p.byAddress, holder.Address())
		}
	}
}

func (p *ports) list() (staying, leaving []uint16) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for on, bound := range p.byAddress {
		switch {
		case !on.OpenToOthers():
		case slices.ContainsFunc(bound.holders, (*Listener).stays):
			staying = append(staying, on.Port)
		default:
			leaving = append(leaving, on.Port)
		}
	}
	return staying, leaving
}

// links lists a link for a port only if every holder that names its links serves it, as any may get a connection.
// It leaves out the ports that no import leads to, which bounds the list.
func (p *ports) links(imported map[uint16]bool) map[uint16][]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := map[uint16][]string{}
	for on, bound := range p.byAddress {
		for _, holder := range bound.holders {
			if holder.links == nil || !imported[on.Port] {
				continue
			}
			if earlier, found := all[on.Port]; found {
				all[on.Port] = slices.DeleteFunc(earlier, func(link string) bool { return !slices.Contains(holder.links, link) })
			} else {
				all[on.Port] = slices.Clone(holder.links)
			}
		}
	}
	return all
}

func (p *ports) closeAll() {
	defer p.broker.conf.Changed()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, bound := range p.byAddress {
		_ = bound.Close()
	}
	clear(p.byAddress)
}

// forward runs the stream of a connection that was accepted.
func (p *ports) forward(bound *port, socket stream.Socket) {
	p.mu.Lock()
	holders := slices.Clone(bound.holders)
	p.mu.Unlock()
	holders = stream.Prefer(holders, (*Listener).stays)
	if len(holders) == 0 {
		socket.Reset()
		return
	}
	first := holders[0] // all holders are one user
	fail := func(err error) {
		socket.Reset()
		p.broker.conf.Audit.Fail(first.login.who.Subject(access.Listen, first.Address().String(), ""), err)
	}
	if err := p.broker.conf.Audit.Err(); err != nil {
		fail(err)
		return
	}
	release, err := first.login.account.descriptors.TakeWith(first.login.account.streams, 1)
	if err != nil {
		fail(err)
		return
	}
	defer release()
	var held sync.WaitGroup
	defer held.Wait()
	if len(holders) == 1 {
		err = forwardToOne(first, &held, socket)
	} else {
		err = p.forwardToFirst(bound, holders, &held, socket)
	}
	if err != nil {
		fail(err)
	}
}

// forwardToOne sends the first bytes with the request, as there is no other holder to fall back on.
func forwardToOne(holder *Listener, held *sync.WaitGroup, socket stream.Socket) error {
	early := stream.NewEarly(socket)
	_, err := holder.login.carry(&holder.request, socket, early, func(ctx context.Context) (stream.Conn, error) {
		return holder.open(ctx, held, socket.RemoteAddr(), early)
	})
	return err
}

// forwardToFirst gives the connection to the first holder that answers.
func (p *ports) forwardToFirst(bound *port, holders []*Listener, held *sync.WaitGroup, socket stream.Socket) error {
	channel, winner, err := stream.First(context.Background(), len(holders), func(ctx context.Context, i int) (stream.Conn, error) {
		if i == 0 {
			return holders[i].open(ctx, held, socket.RemoteAddr(), nil)
		}
		return p.openFallback(ctx, holders[i], socket.RemoteAddr())
	})
	if err != nil {
		return err
	}
	holder := holders[winner]
	p.prefer(bound, holder)
	verdict, _ := holder.login.carry(&holder.request, socket, nil, func(context.Context) (stream.Conn, error) { return channel, nil })
	if !verdict.Allowed() {
		channel.Reset()
	}
	return nil
}

// openFallback asks one more holder. That counts as a stream of its own, because the earlier holders may never answer.
func (p *ports) openFallback(ctx context.Context, holder *Listener, from net.Addr) (stream.Conn, error) {
	streams := holder.login.account.streams
	if err := streams.Take(); err != nil {
		return nil, err
	}
	var held sync.WaitGroup
	conn, err := holder.open(ctx, &held, from, nil)
	p.broker.wg.Go(func() {
		held.Wait()
		streams.Release()
	})
	return conn, err
}

func (p *ports) prefer(bound *port, holder *Listener) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(bound.holders, holder); i > 0 {
		bound.holders[0], bound.holders[i] = holder, bound.holders[0]
	}
}
