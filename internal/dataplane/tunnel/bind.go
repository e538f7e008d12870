package tunnel

import (
	"context"
	"net"
	"sync"

	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/printable"
	"github.com/postern-dev/postern/internal/retry"
)

// bind starts to listen. Addresses on this machine have been tried once when it
// returns, so that the order of rules decides which one gets a port.
func (t *tunnel) bind() {
	for _, on := range t.rule.Bind.Addresses {
		for route := range t.rule.Bind.Routes {
			j := job{on, route}
			if t.rule.Bind.Local() == nil {
				t.runner.wg.Go(func() { t.listenAtPeer(j) })
				continue
			}
			err := t.listen(on)
			t.record(j, err)
			t.runner.wg.Go(func() {
				var backoff retry.Backoff
				for err != nil && backoff.Wait(t.accepting) {
					err = t.listen(on)
					t.record(j, err)
				}
			})
		}
	}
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

// listenAtPeer listens over one link until it is lost or its peer drains, and then over the
// next. A link to a peer that is draining keeps its listener, because connections arrive
// there until the peer's cluster has stopped routing to it.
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
	t.mu.Lock()
	links := t.links
	t.mu.Unlock()
	var backoff retry.Backoff
	listening := func() {
		backoff = retry.Backoff{}
		t.record(j, nil)
		l.NameListener(j.on, links)
	}
	for again := false; ; again = true {
		err := l.Listen(t.accepting, j.on, again, listening, t.serveRemote)
		if !l.Stays() {
			return
		}
		t.record(j, err)
		if !backoff.Wait(t.accepting) {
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
	if len(t.upstreams) == 1 { // with alternatives, the same bytes could reach two targets
		c.early = stream.NewEarly(socket)
	}
	t.serve(c)
}

func (t *tunnel) serveRemote(in sshclient.Incoming) {
	if !t.rule.ServeSSH {
		reject := func(err error) {
			in.Refuse(&stream.Refusal{Code: stream.ConnectFailed, Reason: printable.String(err.Error())})
		}
		t.serve(client{source: in.Source, alive: in.Alive, accept: in.Accept, reject: reject})
	} else if conn, err := in.Accept(); err == nil {
		t.runner.conf.ServeSSH(t.streams, stream.AsNetConn(conn))
	}
}
