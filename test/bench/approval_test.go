package bench

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/record"
	"github.com/postern-dev/postern/test/testbed"
)

// BenchmarkApproval times approve and withdraw at one replica until they take effect at the other, and until a bare watch sees their
// write. The end of the time involves no write, so its delay is compared with the bare watch's time for a withdrawal.
func BenchmarkApproval(b *testing.B) {
	runOnce(b, "two-replicas", func(b *testing.B) figures {
		const users, roundsPerUser = 10, 20 // more would exceed a user's rate
		s, key := newSignInSite(b), testbed.NewKey(b)
		for i := range users {
			listing := testbed.Authorized(fmt.Sprint("asker", i), fmt.Sprint("asker", i), key.Line)
			listing.Data["groups"] = "askers"
			s.ns.Apply(b, listing)
		}
		s.ns.Apply(b, testbed.Allows("prod", "group:askers: {dial: [%s], approval: {by: [alice]}}", s.db))
		approver, changes := s.first.Login("alice", s.listedKey), s.watchRequests()
		var running sync.WaitGroup
		// timed runs a command, and returns how long it took to have its effect, and how long the bare watch took to see its state.
		timed := func(command string, state access.RequestState, effect func()) (measured, bare time.Duration) {
			began := time.Now()
			running.Go(func() { approver.MustRun(command, "") })
			var seen requestChange
			if state == access.Approved { // trying earlier would only take a core from the API server
				seen = changes.next(state)
				effect()
				measured = time.Since(began)
			} else {
				effect()
				measured, seen = time.Since(began), changes.next(state)
			}
			running.Wait()
			return measured, seen.at.Sub(began)
		}

		var approvals, withdrawals, ends comparison
		for i := range max(1, users / *shrink) {
			asker := s.second.Login(fmt.Sprint("asker", i), key)
			ask := func(period string) string {
				return testbed.Retry(b, "the offer is known", func() (string, error) {
					if result := asker.Run("request "+s.db+" --reason benchmark --for "+period, ""); result.Status == 0 {
						return strings.TrimSpace(result.Stdout), nil
					}
					return "", fmt.Errorf("%s cannot ask", asker.User())
				})
			}
			var bare time.Duration
			for range roundsPerUser {
				id := ask("1h")
				var stream *testbed.Stream
				approvals.add(timed("approve "+id, access.Approved, func() { stream = openAtOnce(b, asker, s.db) }))
				var cut time.Duration
				cut, bare = timed("withdraw "+id, access.Withdrawn, func() { stream.WaitClosed() })
				withdrawals.add(cut, bare)
			}
			for range 3 {
				approver.MustRun("approve "+ask("1s"), "")
				deadline := changes.next(access.Approved).deadline
				openAtOnce(b, asker, s.db).WaitClosed()
				ends.add(time.Since(deadline), bare)
			}
		}
		result := figures{"watch-p50-ms": withdrawals.baseline.percentile(50)}
		for name, c := range map[string]comparison{"approve": approvals, "withdraw": withdrawals, "end": ends} {
			result[name+"-p50-ms"], result[name+"-p99-ms"] = c.measured.percentile(50), c.measured.percentile(99)
			result[name+"/watch"] = c.measured.percentile(50) / c.baseline.percentile(50)
		}
		return result
	})
}

// A requestChange is a write of a request, as a bare watch saw it.
type requestChange struct {
	state        access.RequestState
	at, deadline time.Time
}

type requestChanges chan requestChange

func (changes requestChanges) next(state access.RequestState) requestChange {
	for change := range changes {
		if change.state == state {
			return change
		}
	}
	return requestChange{}
}

func (s *signInSite) watchRequests() requestChanges {
	leases := s.ns.Cluster.Admin.Client(s.b).CoordinationV1().Leases(s.ns.Name)
	watcher, err := leases.Watch(s.b.Context(), metav1.ListOptions{LabelSelector: record.Label})
	if err != nil {
		s.b.Fatal(err)
	}
	changes := make(requestChanges, 1000)
	go func() {
		defer close(changes)
		for event := range watcher.ResultChan() {
			at := time.Now()
			var stored record.Record
			lease, isLease := event.Object.(*coordinationv1.Lease)
			if isLease && event.Type == watch.Modified && json.Unmarshal([]byte(lease.Annotations[record.PayloadAnnotation]), &stored) == nil {
				changes <- requestChange{stored.Request.State, at, stored.Deadline}
			}
		}
	}()
	return changes
}
