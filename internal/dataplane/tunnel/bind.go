package tunnel

import (
	"context"
	"net"
	"sync"

	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/retry"
)

// bind starts to listen. Addresses on this machine have been tried once when it
// returns, so that the order of rules decides who gets a port.
func (t *tunnel) bind() {
	for _, on := range t.rule.Bind.Addresses {
		for route := range t.rule.Bind.Routes {
			if j := (job{on, route}); t.rule.Bind.Local() == nil {
				t.runner.wg.Go(func() { t.listenAtPeer(j) })
			} else if !t.listenHere(j) {
				t.runner.wg.Go(func() {
					for backoff := (retry.Backoff{}); backoff.Wait(t.accepting) && !t.listenHere(j); { //nolint:revive // the condition does the work
					}
				})
			}
		}
	}
}

func (t *tunnel) listenHere(j job) bool {
	err := t.listen(j.on)
	t.note(j, err)
	return err == nil
}

func (t *tunnel) listen(on address.Address) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.accepting.Err(); err != nil {
		return err
	}
	listener, err := stream.Listen(t.accepting, on)
	if err != nil {
		return err
	}
	t.listeners[on] = listener
	t.runner.wg.Go(func() { stream.Accept(listener, &t.runner.wg, t.serveLocal) })
	return nil
}

// listenAtPeer listens over one link for as long as that stays, and then over the
// next. A link to a peer that is draining keeps its listener: connections arrive
// there until the peer's cluster has caught up.
func (t *tunnel) listenAtPeer(j job) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for t.accepting.Err() == nil {
		t.mu.Lock()
		state, repinned := t.paths[j.route].State(), t.repinned
		t.mu.Unlock()
		if state.Link != nil && state.Link.Stays() {
			wg.Go(func() { t.listenOver(state.Link, j) })
			select {
			case <-state.Link.Leaves():
			case <-t.accepting.Done():
			}
			continue
		}
		select {
		case <-state.Changed:
		case <-repinned:
		case <-t.accepting.Done():
		}
	}
}

func (t *tunnel) listenOver(l *sshclient.Link, j job) {
	for backoff, again := (retry.Backoff{}), false; ; again = true {
		err := l.Listen(t.accepting, j.on, again, func() { backoff = retry.Backoff{}; t.note(j, nil) }, t.serveRemote)
		if !l.Stays() {
			return
		}
		if t.note(j, err); !backoff.Wait(t.accepting) {
			return
		}
	}
}

func (t *tunnel) serveLocal(conn net.Conn) {
	if t.rule.ServeSSH {
		t.runner.conf.ServeSSH(t.streams, conn)
		return
	}
	socket := stream.NewSocket(conn)
	c := client{
		source: conn.RemoteAddr().String(), id: socket.AcceptedID(), alive: context.Background(),
		accept: func() (stream.Conn, error) { return socket, nil },
		reject: func(error) { socket.Reset() },
	}
	if len(t.ways) == 1 { // with alternatives, the same bytes could reach two targets
		c.early = stream.NewEarly(socket)
	}
	t.serve(c)
}

func (t *tunnel) serveRemote(in sshclient.Incoming) {
	if !t.rule.ServeSSH {
		t.serve(client{source: in.Source, alive: in.Alive(), accept: in.Accept, reject: in.Reject})
	} else if conn, err := in.Accept(); err == nil {
		t.runner.conf.ServeSSH(t.streams, stream.AsNetConn(conn))
	}
}
