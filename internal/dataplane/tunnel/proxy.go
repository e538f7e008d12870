package tunnel

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/sessions"
)

const (
	// Long enough for a silently dead link to be noticed and replaced.
	dialTimeout = 25 * time.Second
	// An upstream that failed or hung is tried last for this long.
	avoidTime = 5 * time.Second
)

var errDialTimeout = fmt.Errorf("no connection within %s", dialTimeout)

// An upstream is one target over one route.
type upstream struct {
	target     address.Address
	route      int       // index into tunnel.paths
	avoidUntil time.Time // until when it is tried last; guarded by tunnel.mu
	loopsUntil time.Time // until when it is not dialled, as it led back to this rule; guarded by tunnel.mu
}

// A dialled is a connection to a target.
type dialled struct {
	stream.Conn
	upstream *upstream
	alive    context.Context // ends with the link that carries it
	// delivered, if set, must be told of the bytes that are passed on from it.
	delivered func(bytes int)
}

// A deliveryMeter also tells a link how many of its bytes the gateway no longer holds.
type deliveryMeter struct {
	stream.Meter
	delivered func(bytes int)
}

func (m deliveryMeter) Received(bytes int) {
	m.Meter.Received(bytes)
	if m.delivered != nil {
		m.delivered(bytes)
	}
}

// A client is a connection that a rule has yet to answer.
type client struct {
	source string
	id     stream.ConnID   // zero if it came over a link
	alive  context.Context // ends with that link
	early  *stream.Early
	accept func() (stream.Conn, error)
	reject func(error)
}

// serve runs a client's stream within the rule's limits.
func (t *tunnel) serve(c client) {
	t.mu.Lock()
	subject := audit.Subject{Source: c.source, Action: "rule", Target: t.rule.Proxy.Addresses[0].String(), ConfigMap: t.configMap}
	t.mu.Unlock()
	release, err := t.reserve()
	if err == nil {
		defer release()
		var held sync.WaitGroup
		defer held.Wait()
		err = t.proxy(c, &held, subject)
	}
	if err != nil {
		t.runner.conf.Audit.Fail(subject, err)
		c.reject(err)
	}
}

func (t *tunnel) reserve() (release func(), err error) {
	if err := t.runner.conf.CheckMemory(t.open.Used()); err != nil {
		return nil, err
	}
	return t.descriptors.TakeWith(t.open, t.socketsPerStream)
}

// proxy dials the target and, if that works, accepts the client and runs the stream. It fails only before accepting.
func (t *tunnel) proxy(c client, held *sync.WaitGroup, subject audit.Subject) error {
	ctx, end := context.WithCancelCause(t.streams)
	defer end(nil)
	target, err := t.dial(ctx, held, c.early)
	if err == nil {
		defer t.watchForLoop(c, target)()
		err = t.checkLoop(target.upstream)
		if err != nil {
			target.Reset()
		}
	}
	if t.peer == "" { // the peer's state is reported once, and not for each of its ports
		t.record(job{}, err)
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	// A stream that waits on a stalled reader would not otherwise notice that its link was lost.
	for _, alive := range []context.Context{c.alive, target.alive} {
		defer context.AfterFunc(alive, func() { end(context.Cause(alive)) })()
	}
	subject.Target = target.upstream.target.String()
	activity := t.runner.conf.Audit.Begin(ctx, sessions.Stream, subject)
	activity.OnDisconnect(func(cut enforce.Cut) { end(cut) })
	accepted, err := c.accept()
	if err != nil {
		target.Reset()
	} else if err = c.early.Finish(target.Conn, activity); err == nil {
		err = stream.Join(ctx, accepted, target.Conn, deliveryMeter{activity, target.delivered})
	}
	activity.End(err)
	return nil
}

// watchForLoop marks an upstream that has led back to this rule. Refusing only this stream would
// not end the loop, as its dial has started the next.
func (t *tunnel) watchForLoop(c client, target dialled) (stop func()) {
	var id stream.ConnID
	if socket, ok := target.Conn.(stream.Socket); ok {
		id = socket.DialledID()
	}
	looping, stop := t.runner.loops.add(id, passage{tunnel: t, accepted: c.id, upstream: target.upstream})
	if looping != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		looping.loopsUntil = time.Now().Add(avoidTime)
	}
	return stop
}

func (t *tunnel) checkLoop(u *upstream) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Now().Before(u.loopsUntil) {
		return errLoop
	}
	return nil
}

// dial spreads streams over the upstreams, and skips those that fail.
func (t *tunnel) dial(ctx context.Context, held *sync.WaitGroup, early *stream.Early) (dialled, error) {
	if err := t.runner.conf.Refuse(); err != nil {
		return dialled{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, dialTimeout, errDialTimeout)
	defer cancel()
	upstreams, paths := t.nextUpstreams()
	conn, winner, err := stream.First(ctx, len(upstreams), func(ctx context.Context, i int) (dialled, error) {
		if err := t.checkLoop(upstreams[i]); err != nil {
			return dialled{}, err
		}
		if i > 0 { // it may run in parallel with the earlier attempts
			if err := t.descriptors.Take(1); err != nil {
				return dialled{}, err
			}
			defer t.descriptors.Release(1)
		}
		if t.peer != "" {
			conn, link, err := t.runner.conf.Sites.Dial(ctx, held, t.peer, upstreams[i].target, early)
			return dialled{conn, upstreams[i], link.Alive, link.Delivered}, err
		}
		conn, alive, err := paths[upstreams[i].route].Dial(ctx, held, upstreams[i].target, early)
		return dialled{conn, upstreams[i], alive, nil}, err
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, failed := range upstreams[:winner] {
		failed.avoidUntil = time.Now().Add(avoidTime)
	}
	return conn, err
}

func (t *tunnel) nextUpstreams() ([]*upstream, []sshclient.Path) {
	t.mu.Lock()
	defer t.mu.Unlock()
	healthy := func(u *upstream) bool { return time.Now().After(u.avoidUntil) && t.paths[u.route].State().Err == nil }
	upstreams := stream.Prefer(t.upstreams, healthy)
	good := slices.IndexFunc(upstreams, func(u *upstream) bool { return !healthy(u) })
	if good <= 0 {
		good = len(upstreams)
	}
	t.turn = (t.turn + 1) % good
	return slices.Concat(upstreams[t.turn:good], upstreams[:t.turn], upstreams[good:]), slices.Clone(t.paths)
}
