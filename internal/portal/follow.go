package portal

import (
	"context"
	"hash/maphash"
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
		if !v.pacer.run(ctx, v.holder().User, look) {
			return context.Cause(ctx)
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

// A pacer keeps the work for all followers within a fifth of one core, because any edit wakes them all. Each user has one place in its
// queue, so a user with many followers delays mostly their own.
type pacer struct {
	seed   maphash.Seed
	byUser [256]chan struct{}
	all    chan struct{}
}

func newPacer() *pacer {
	p := &pacer{seed: maphash.MakeSeed(), all: make(chan struct{}, 1)}
	for i := range p.byUser {
		p.byUser[i] = make(chan struct{}, 1)
	}
	return p
}

// run reports false if ctx ended before it was the user's turn.
func (p *pacer) run(ctx context.Context, user string, work func()) bool {
	const restFactor = 4
	place := p.byUser[maphash.String(p.seed, user)%uint64(len(p.byUser))]
	if !take(ctx, place) {
		return false
	}
	defer func() { <-place }()
	if !take(ctx, p.all) {
		return false
	}
	began := time.Now()
	work()
	time.AfterFunc(restFactor*time.Since(began), func() { <-p.all })
	return true
}

func take(ctx context.Context, turn chan<- struct{}) bool {
	select {
	case turn <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}
