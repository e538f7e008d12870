package listwatch

import (
	"time"

	"github.com/go-logr/logr"

	"github.com/postern-dev/postern/internal/retry"
)

// Trouble logs an outage when it starts, now and then while it lasts, and when
// it ends, rather than at every retry.
type Trouble struct {
	Log logr.Logger

	since    time.Time
	logLimit retry.LogLimiter
}

// Broken notes a failure, and reports whether it starts an outage.
func (t *Trouble) Broken(err error) (first bool) {
	if first = t.since.IsZero(); first {
		t.since, t.logLimit = time.Now(), retry.LogLimiter{}
	}
	if t.logLimit.Allow(err) {
		t.Log.Error(err, "out of touch; what is already known stays in force")
	}
	return first
}

// Recovered notes a success.
func (t *Trouble) Recovered() {
	if !t.since.IsZero() {
		t.Log.Info("in touch again", "after", time.Since(t.since).Round(time.Millisecond).String())
		t.since = time.Time{}
	}
}
