package reload

import "context"

// A Loop applies a change at once, and all that arrive meanwhile in one further
// run. Nothing waits on a timer.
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
