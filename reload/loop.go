package reload

import (
	"context"
	"time"
)

// A Loop applies a change at once, and coalesces the changes that arrive in the meantime into one further run. It has no debounce
// timer.
type Loop struct {
	kicked chan struct{}
}

// NewLoop returns a Loop with nothing to do.
func NewLoop() *Loop { return &Loop{kicked: make(chan struct{}, 1)} }

// Kick makes sure that a run starts after this call. It never blocks, and may be
// called from any goroutine, also before Run.
func (l *Loop) Kick() {
	select {
	case l.kicked <- struct{}{}:
	default:
	}
}

// RunEvery is like Run, but also calls apply at the start, and at least once per period.
func (l *Loop) RunEvery(ctx context.Context, period time.Duration, apply func()) {
	tick := time.NewTicker(period)
	defer tick.Stop()
	for ctx.Err() == nil {
		apply()
		select {
		case <-l.kicked:
		case <-tick.C:
		case <-ctx.Done():
		}
	}
}

// Run calls apply, serially, until ctx ends.
func (l *Loop) Run(ctx context.Context, apply func()) {
	for ctx.Err() == nil {
		select {
		case <-l.kicked:
			apply()
		case <-ctx.Done():
		}
	}
}
