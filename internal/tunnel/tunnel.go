package tunnel

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-dev/postern/internal/address"
	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/stream"
)

// A tunnel is one running rule.
type tunnel struct {
	*Runner
	Wanted
	streams    context.Context
	endStreams context.CancelCauseFunc
	turn       atomic.Uint32 // spreads streams over the alternatives

	binding   sync.Mutex // guards listeners, and orders binding with stopping
	accepting context.Context
	refuse    context.CancelFunc
	listeners []net.Listener
}

func (r *Runner) start(w Wanted) *tunnel {
	t := &tunnel{Runner: r, Wanted: w}
	t.streams, t.endStreams = context.WithCancelCause(context.Background())
	t.accepting, t.refuse = context.WithCancel(t.streams)
	for _, on := range w.Rule.Bind.Addresses {
		if err := t.listen(on); err != nil {
			r.conf.Log.Error(err, "a rule cannot listen, and will keep trying", "configMap", w.ConfigMap, "rule", w.Rule.String())
			r.wg.Go(func() { t.retryListen(on) })
		}
	}
	return t
}

func (t *tunnel) listen(on address.Address) error {
	t.binding.Lock()
	defer t.binding.Unlock()
	if err := t.accepting.Err(); err != nil {
		return err
	}
	listener, err := stream.Listen(t.accepting, on)
	if err != nil {
		return err
	}
	t.listeners = append(t.listeners, listener)
	t.wg.Go(func() { stream.Accept(listener, &t.wg, t.serve) })
	return nil
}

func (t *tunnel) retryListen(on address.Address) {
	for {
		select {
		case <-t.accepting.Done():
			return
		case <-time.After(500 * time.Millisecond):
		}
		if t.listen(on) == nil {
			return
		}
	}
}

func (t *tunnel) stopAccepting() {
	t.binding.Lock()
	defer t.binding.Unlock()
	t.refuse()
	for _, listener := range t.listeners {
		_ = listener.Close()
	}
}

func (t *tunnel) stop(cause error) {
	t.stopAccepting()
	t.endStreams(cause)
}

func (t *tunnel) serve(conn net.Conn) {
	if t.Rule.ServeSSH {
		t.conf.ServeSSH(t.streams, conn)
		return
	}
	client := stream.NewSocket(conn)
	subject := audit.Subject{Source: conn.RemoteAddr().String(), Action: "rule", Target: t.Rule.Proxy.String(), ConfigMap: t.ConfigMap}
	targets, turn := t.Rule.Proxy.Addresses, int(t.turn.Add(1))
	target, _, err := stream.First(t.streams, len(targets), func(ctx context.Context, way int) (stream.Socket, error) {
		return stream.Dial(ctx, targets[(turn+way)%len(targets)])
	})
	if err != nil {
		client.Reset()
		t.conf.Audit.Fail(subject, err)
		return
	}
	activity := t.conf.Audit.Begin(t.streams, audit.Stream, subject)
	activity.End(stream.Join(t.streams, client, target, activity))
}
