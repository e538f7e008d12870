package publish

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/retry"
)

const (
	concurrentJobs = 8
	jobTimeout     = 15 * time.Second

	// Jobs that are refused share a budget of tries, so that a thousand imports into
	// a namespace that is terminating do not flood the API server.
	waitPerRefusal, longestRefusalWait = 50 * time.Millisecond, 30 * time.Second
)

// A Job writes what one name lacks. again is set if its last try failed.
type Job func(ctx context.Context, again bool) error

// Jobs runs writes side by side, and paces those that fail, each by itself.
type Jobs struct {
	// Wake asks for another call of Run. It must not block.
	Wake func()

	failing map[types.NamespacedName]*failure
	timer   *time.Timer
}

type failure struct {
	err     error
	backoff retry.Backoff
	due     time.Time
}

// Run does the jobs that are due, for as long as mayWrite holds, and returns why
// each is not done. Call it serially, with all that is still to do.
func (j *Jobs) Run(ctx context.Context, jobs map[types.NamespacedName]Job, mayWrite func() bool) map[types.NamespacedName]error {
	maps.DeleteFunc(j.failing, func(name types.NamespacedName, _ *failure) bool { return jobs[name] == nil })
	refusalWait := min(waitPerRefusal*time.Duration(len(j.failing)), longestRefusalWait)
	failing := map[types.NamespacedName]*failure{}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(concurrentJobs)
	for name, job := range jobs {
		group.Go(func() error {
			failed := j.failing[name]
			if (failed == nil || time.Now().After(failed.due)) && ctx.Err() == nil && mayWrite() {
				failed = attempt(ctx, job, failed, refusalWait)
			}
			if failed != nil {
				mu.Lock()
				defer mu.Unlock()
				failing[name] = failed
			}
			return nil
		})
	}
	_ = group.Wait()
	j.failing = failing
	return j.schedule()
}

func attempt(ctx context.Context, job Job, before *failure, refusalWait time.Duration) *failure {
	ctx, cancel := context.WithTimeout(ctx, jobTimeout)
	defer cancel()
	err := job(ctx, before != nil)
	if err == nil {
		return nil
	}
	if before == nil {
		before = &failure{}
	}
	wait := before.backoff.Next()
	if isRefusal(err) {
		wait = max(wait, refusalWait)
	}
	before.due = time.Now().Add(wait)
	if !apierrors.IsConflict(err) { // which only means that the cache lags
		before.err = err
	}
	return before
}

// isRefusal reports whether an error will last until someone does something about it.
func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsNotFound(err) ||
		errors.As(err, new(ForeignError)) || errors.As(err, new(alteredError))
}

func (j *Jobs) schedule() map[types.NamespacedName]error {
	// Each wake costs a whole plan, so many failures share one.
	const pausePerFailure, longestPause = 20 * time.Millisecond, time.Second
	j.Stop()
	errs := map[types.NamespacedName]error{}
	var next time.Time
	for name, failed := range j.failing {
		if failed.err != nil {
			errs[name] = failed.err
		}
		if next.IsZero() || failed.due.Before(next) {
			next = failed.due
		}
	}
	if !next.IsZero() {
		j.timer = time.AfterFunc(max(time.Until(next), min(pausePerFailure*time.Duration(len(j.failing)), longestPause)), j.Wake)
	}
	return errs
}

// Stop cancels the next Wake.
func (j *Jobs) Stop() {
	if j.timer != nil {
		j.timer.Stop()
	}
}
