package quota

import (
	"fmt"
	"sync/atomic"

	"github.com/postern-dev/postern/internal/metrics"
)

const (
	// A quarter of the descriptors, up to this many, is reserved for what no Share counts:
	// handshakes, health checks, links, the API server and files.
	maxReserved = 2048
	// An owner may hold this many descriptors for each one that is still free. So the largest
	// owner is refused first, while there are some left for the others.
	heldPerFree = 16
)

// Descriptors counts the file descriptors that clients make the process hold.
type Descriptors struct {
	limit func() int64
	used  atomic.Int64
}

// NewDescriptors returns an empty count. The result of limit may change at any time.
func NewDescriptors(limit func() int64) *Descriptors { return &Descriptors{limit: limit} }

// Add counts descriptors that are never refused, or stops counting them if n is negative.
func (d *Descriptors) Add(n int64) { d.used.Add(n) }

// A Share is the descriptors of one user or rule.
type Share struct {
	all   *Descriptors
	owner string
	held  atomic.Int64
}

// Share returns an empty Share. Its errors name the owner.
func (d *Descriptors) Share(owner string) *Share { return &Share{all: d, owner: owner} }

// Take must be followed by Release, unless it fails.
func (s *Share) Take(n int64) error {
	limit := s.all.limit()
	free := limit - min(limit/4, maxReserved) - s.all.used.Add(n)
	heldBefore := s.held.Add(n) - n
	if free >= 0 && heldBefore <= heldPerFree*free {
		return nil
	}
	s.Release(n)
	metrics.Limited.WithLabelValues("descriptors").Inc()
	return fmt.Errorf("too many open files: %s has used its share of the gateway's %d file descriptors (ulimit -n)", s.owner, limit)
}

// TakeWith takes one unit of a Quota and n descriptors, or neither.
func (s *Share) TakeWith(q *Quota, n int64) (release func(), err error) {
	if err := q.Take(); err != nil {
		return nil, err
	}
	if err := s.Take(n); err != nil {
		q.Release()
		return nil, err
	}
	return func() {
		s.Release(n)
		q.Release()
	}, nil
}

// Release undoes a Take.
func (s *Share) Release(n int64) {
	s.held.Add(-n)
	s.all.used.Add(-n)
}
