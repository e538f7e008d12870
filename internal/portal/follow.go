package portal

import (
	"cmp"
	"context"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/broker"
)

const (
	// lookPeriod is how often a follower looks although the table has not changed: for what the clock ends, and for connections.
	lookPeriod = 2 * time.Second
	// lookGap is the least time between two looks of one follower.
	lookGap = 100 * time.Millisecond
)

// follow calls look now and after each change, and then show, until that reports false. It returns an error if ctx ends or the gateway
// shuts down first. look must not block, because followers take turns at it.
func (v *visit) follow(ctx context.Context, look func(), show func() (goOn bool)) error {
	for {
		changed := v.changes.Next()
		looked := false
		// The user's own turn comes first, so that each user has one place in the pacer's queue.
		v.Admitted().InTurn(func() { looked = v.pacer.run(ctx, look) })
		if !looked {
			return cmp.Or(context.Cause(v.Admitted().Context()), context.Cause(ctx))
		}
		if !show() {
			return nil
		}
		gap := time.After(lookGap)
		select {
		case <-changed:
			<-gap
		case <-time.After(lookPeriod):
		case <-v.Draining():
			return broker.ErrShuttingDown
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// A pacer keeps the work for all followers within a fifth of one core, because any edit wakes them all. It is full while one has its turn.
type pacer chan struct{}

// run reports false if ctx ended before it was the caller's turn.
func (p pacer) run(ctx context.Context, work func()) bool {
	const restFactor = 4
	select {
	case p <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	began := time.Now()
	work()
	time.AfterFunc(restFactor*time.Since(began), func() { <-p })
	return true
}
