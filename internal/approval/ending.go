package approval

import (
	"context"
	"errors"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/kube/records"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/record"
	"github.com/postern-dev/postern/internal/retry"
)

// settleTime is how long a state of a request that has never stood here is left alone. The replica that wrote it may have seen an edit that
// the leader has not.
const settleTime = 5 * time.Second

// A sighting is what the leader knows of one version of a record.
type sighting struct {
	version string
	first   time.Time
	stood   bool
}

// keepEnding deletes the requests that no longer stand, so that they do not return if the edit is undone. Every replica stops admitting by
// itself, so a late deletion admits nobody.
func (s *Service) keepEnding(ctx context.Context) {
	const restFactor = 20 // it runs after every change of the table, and must stay a small part of the work
	var sightings map[string]sighting
	var logLimit retry.LogLimiter
	s.endLoop.RunEvery(ctx, time.Second, func() {
		began := time.Now()
		var due map[*records.Held]*access.Closed
		due, sightings = s.findClosed(sightings)
		work := time.Since(began)
		for held, closed := range due {
			if err := s.end(ctx, held, closed); err != nil {
				if ctx.Err() == nil && logLimit.Allow(err) {
					s.conf.Log.Error(err, "cannot delete a request that has ended")
				}
				work = time.Second / restFactor
				break
			}
		}
		retry.Sleep(ctx, min(restFactor*work, time.Second))
	})
}

// findClosed returns the requests to delete, and the sightings for its next call.
func (s *Service) findClosed(before map[string]sighting) (due map[*records.Held]*access.Closed, sightings map[string]sighting) {
	table, now := s.table(), time.Now()
	if table.CountApprovalRequests() == 0 || !s.conf.Leads() {
		return nil, nil
	}
	// While an input is behind, an entry may only seem to be gone.
	current := s.conf.State.Current()
	due, sightings = map[*records.Held]*access.Closed{}, map[string]sighting{}
	for _, r := range table.ApprovalRequests() {
		held := s.records.Get(s.nameOf(r.ID))
		if held.Request() != r { // the table does not have its latest state yet
			continue
		}
		seen := before[held.Name]
		if seen.version != held.Version {
			seen = sighting{version: held.Version, first: now}
		}
		_, closed := table.StandingOf(r, now)
		if closed == nil {
			seen.stood = true
		} else if r.ClosedAt(now) != nil || current && (seen.stood || now.Sub(seen.first) > settleTime) {
			due[held] = closed
		}
		sightings[held.Name] = seen
	}
	return due, sightings
}

// end deletes a record unless it has changed. Its end is audited when the watch delivers the deletion.
func (s *Service) end(ctx context.Context, held *records.Held, closed *access.Closed) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	s.ending.Add(held.UID, closed)
	return s.records.DeleteUnchanged(ctx, held)
}

// recordSeen notes a rejection or a withdrawal. Its record is deleted at once, so the table may never have that state.
func (s *Service) recordSeen(held *records.Held) {
	if r := held.Request(); r != nil && r.ClosedBy != "" {
		s.outcomes.add(r, r.ClosedAt(time.Now()))
	}
}

// recordChanged audits the end of a request that nobody rejected or withdrew. Every replica does that, because only the watch shows a
// deletion by a command.
func (s *Service) recordChanged(was, now *records.Held) {
	before, after := was.Request(), now.Request()
	count(before, -1)
	count(after, 1)
	if after != nil {
		s.outcomes.forget(after.ID)
		s.eventLoop.Kick()
		s.webhookLoop.Kick()
	}
	if before == nil || after != nil {
		return
	}
	if _, explained := s.outcomes.of(before.ID); !explained {
		closed := s.whyGone(was, now)
		s.outcomes.add(before, closed)
		s.record(format.RequestEnded, before, Caller{}, closed.Reason)
	}
}

func count(r *access.ApprovalRequest, change float64) {
	if r != nil && r.ClosedBy == "" {
		metrics.Requests.WithLabelValues(string(r.State)).Add(change)
	}
}

func (s *Service) whyGone(was, now *records.Held) *access.Closed {
	r := was.Request()
	cached, _ := s.ending.Get(was.UID)
	if closed, own := cached.(*access.Closed); own && now == nil {
		return closed
	}
	if now != nil && errors.Is(now.Err, record.ErrBadSeal) {
		return r.EndedBecause(now.Err.Error())
	}
	if err := s.records.Err(); err != nil {
		return r.EndedBecause(err.Error())
	}
	// The leader's clock may be a little ahead.
	if closed := r.ClosedAt(time.Now().Add(time.Second)); closed != nil {
		return closed
	}
	if _, closed := s.table().StandingOf(r, time.Now()); closed != nil {
		return closed
	}
	return r.EndedBecause("it was revoked or deleted")
}
