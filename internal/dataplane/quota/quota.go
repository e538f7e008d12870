package quota

import (
	"fmt"
	"sync/atomic"

	"github.com/postern-dev/postern/internal/metrics"
)

// A Kind is what a Quota counts.
type Kind struct{ things, flag, metricLabel string }

// The kinds of Quota.
var (
	Logins      = Kind{"logins", "--max-logins-per-user", "logins"}
	Streams     = Kind{"streams", "--max-streams-per-user", "streams"}
	Listeners   = Kind{"listeners", "--max-listeners-per-user", "listeners"}
	RuleStreams = Kind{"streams", "--max-streams-per-rule", "rule_streams"}
)

// A Quota counts one kind of thing that one owner has open.
type Quota struct {
	owner string
	kind  Kind
	limit int
	used  atomic.Int64
}

// New returns an unused Quota. Its errors name the owner.
func New(owner string, kind Kind, limit int) *Quota {
	return &Quota{owner: owner, kind: kind, limit: limit}
}

// Take must be followed by Release, unless it fails.
func (q *Quota) Take() error {
	if q.used.Add(1) <= int64(q.limit) {
		return nil
	}
	q.Release()
	metrics.Limited.WithLabelValues(q.kind.metricLabel).Inc()
	return fmt.Errorf("%s is at the limit of open %s, which is %d (%s)", q.owner, q.kind.things, q.limit, q.kind.flag)
}

// Release undoes one Take.
func (q *Quota) Release() { q.used.Add(-1) }

// Used returns how many are open.
func (q *Quota) Used() int64 { return q.used.Load() }
