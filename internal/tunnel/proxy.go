package tunnel

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/address"
	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/link"
	"github.com/postern-dev/postern/internal/stream"
)

const (
	// Long enough for a silently dead link to be noticed and replaced.
	dialTimeout = 25 * time.Second
	// A way that failed or hung is tried last for this long.
	shunTime = 5 * time.Second
)

var errDialTimeout = fmt.Errorf("no connection within %s", dialTimeout)

// A way is one target over one route.
type way struct {
	target  address.Address
	route   int       // index into tunnel.paths
	shunned time.Time // until when; guarded by tunnel.mu
}

// A dialled is a connection to a target.
type dialled struct {
	stream.Conn
	target address.Address
	alive  context.Context // ends with the link that carries it
}

// proxy dials the target and, if that works, accepts the client and runs the
// stream. It fails only before accept. clientAlive ends with the client's link.
func (t *tunnel) proxy(clientAlive context.Context, source string, early *stream.Early, accept func() (stream.Conn, error)) error {
	ctx, end := context.WithCancelCause(t.streams)
	defer end(nil)
	t.mu.Lock()
	subject := audit.Subject{Source: source, Action: "rule", Target: t.rule.Proxy.Addresses[0].String(), ConfigMap: t.configMap}
	t.mu.Unlock()

	target, err := t.dial(ctx, early)
	if t.note(job{}, err); err != nil {
		t.runner.conf.Audit.Fail(subject, err)
		return err
	}
	// A stream that waits on a stalled reader would not notice by itself.
	for _, alive := range []context.Context{clientAlive, target.alive} {
		defer context.AfterFunc(alive, func() { end(context.Cause(alive)) })()
	}
	subject.Target = target.target.String()
	activity := t.runner.conf.Audit.Begin(ctx, audit.Stream, subject)
	client, err := accept()
	if err != nil {
		target.Reset()
	} else if err = early.Finish(target.Conn, activity); err == nil {
		err = stream.Join(ctx, client, target.Conn, activity)
	}
	activity.End(err)
	return nil
}

// dial spreads streams over the ways, and skips the dead.
func (t *tunnel) dial(ctx context.Context, early *stream.Early) (dialled, error) {
	if refuse := t.runner.conf.Refuse; refuse != nil {
		if err := refuse(); err != nil {
			return dialled{}, err
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, dialTimeout, errDialTimeout)
	defer cancel()
	ways, paths := t.nextWays()
	conn, winner, err := stream.First(ctx, len(ways), func(ctx context.Context, i int) (dialled, error) {
		conn, alive, err := paths[ways[i].route].Dial(ctx, ways[i].target, early)
		return dialled{conn, ways[i].target, alive}, err
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, loser := range ways[:winner] {
		loser.shunned = time.Now().Add(shunTime)
	}
	return conn, err
}

func (t *tunnel) nextWays() ([]*way, []link.Path) {
	t.mu.Lock()
	defer t.mu.Unlock()
	healthy := func(w *way) bool { return time.Now().After(w.shunned) && t.paths[w.route].State().Trouble == nil }
	ways := stream.Prefer(t.ways, healthy)
	good := slices.IndexFunc(ways, func(w *way) bool { return !healthy(w) })
	if good <= 0 {
		good = len(ways)
	}
	t.turn = (t.turn + 1) % good
	return slices.Concat(ways[t.turn:good], ways[:t.turn], ways[good:]), slices.Clone(t.paths)
}
