package listwatch

import (
	"time"

	"github.com/go-logr/logr"

	"github.com/postern-dev/postern/internal/retry"
)

// An OutageLog logs an outage when it starts, periodically while it lasts, and when it ends, instead of at every retry.
type OutageLog struct {
	Log logr.Logger

	since    time.Time
	logLimit retry.LogLimiter
}

// Broken records an error, and reports whether it starts an outage.
func (o *OutageLog) Broken(err error) (first bool) {
	first = o.since.IsZero()
	if first {
		o.since, o.logLimit = time.Now(), retry.LogLimiter{}
	}
	if o.logLimit.Allow(err) {
		o.Log.Error(err, "cannot watch for changes; the last known state stays in force")
	}
	return first
}

// Recovered records a success, which ends any outage.
func (o *OutageLog) Recovered() {
	if !o.since.IsZero() {
		o.Log.Info("watching for changes again", "after", time.Since(o.since).Round(time.Millisecond).String())
		o.since = time.Time{}
	}
}
