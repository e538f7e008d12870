// Package retry paces reconnects and other endless retries, and limits how often their failures are logged.
// It imports nothing of Kubernetes, so that the data plane can use it.
package retry

import (
	"context"
	"math/rand/v2"
	"time"
)

// The longest wait ensures that an operation is retried within 2 s of becoming possible again.
const firstWait, longestWait = 50 * time.Millisecond, 1500 * time.Millisecond

// A Backoff waits longer each time, with jitter. The zero Backoff starts with the shortest wait.
type Backoff struct{ last time.Duration }

// Next returns how long to wait this time.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(firstWait, 2*b.last), longestWait)
	return b.last/2 + rand.N(b.last/2) //nolint:gosec // jitter need not be unpredictable
}

// Wait sleeps for the next wait. It reports false if ctx ended first.
func (b *Backoff) Wait(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Sleep reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// A LogLimiter keeps a lasting failure from flooding the log. Assign the zero value to reset it.
type LogLimiter struct {
	last  string
	at    time.Time
	count int
}

// Allow reports whether to log an error: the first few that differ, and then one every 30 s.
// Comparing texts would not be enough, because errors that include a client's port never repeat exactly.
func (l *LogLimiter) Allow(err error) bool {
	const firstFew, reminder = 4, 30 * time.Second
	if (l.count >= firstFew || err.Error() == l.last) && time.Since(l.at) < reminder {
		return false
	}
	l.last, l.at = err.Error(), time.Now()
	l.count++
	return true
}
