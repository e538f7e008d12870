package informer

import (
	"time"

	"github.com/go-logr/logr"
)

// Trouble logs an outage when it starts, now and then while it lasts, and when
// it ends, rather than at every retry.
type Trouble struct {
	Log logr.Logger

	since, logged time.Time
	count         int
}

// Broken notes a failure, and reports whether it starts an outage.
func (t *Trouble) Broken(err error) (first bool) {
	const reminder = 30 * time.Second
	if first = t.since.IsZero(); first {
		t.since, t.count = time.Now(), 0
	}
	// The first error only tells that a watch ended; the second tells why.
	if t.count++; t.count <= 2 || time.Since(t.logged) > reminder {
		t.logged = time.Now()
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
