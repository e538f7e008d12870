package apply

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/postern-dev/postern/internal/retry"
)

const (
	// At most concurrentJobs run at once, not counting those that have run for longer than slowJob.
	concurrentJobs, slowJob = 8, 500 * time.Millisecond
	jobTimeout              = 15 * time.Second

	firstRetry, longestRetry = 50 * time.Millisecond, 1500 * time.Millisecond
	replanDelay              = 5 * time.Millisecond
	// The delay after a refusal grows with the number of failing jobs, so that a thousand imports into a terminating namespace do
	// not flood the API server.
	waitPerRefusal, longestRefusalWait = 50 * time.Millisecond, 30 * time.Second
)

// A Job makes the writes that one object needs. isRetry is set if its previous attempt failed.
type Job func(ctx context.Context, isRetry bool) error

// Jobs are the pending writes, by the name of the object.
type Jobs = map[types.NamespacedName]Job

// A Queue runs Jobs and retries those that fail. Jobs of different names are independent, and those of one name never overlap.
type Queue struct {
	names    workqueue.TypedDelayingInterface[types.NamespacedName]
	backoff  workqueue.TypedRateLimiter[types.NamespacedName]
	replan   func()
	mayWrite func() bool

	mu      sync.Mutex // guards the fields below and those of the tasks, and is held while planning
	tasks   map[types.NamespacedName]*task
	failing int // the number of failing tasks at the last Plan
}

// A task is queued, running, or waiting for a retry.
type task struct {
	job       Job
	err       error // the error of its last attempt
	running   bool
	replanned bool // Plan was called while it ran, so the wanted state may have changed
}

// StartQueue passes the goroutine that runs the jobs to run, which must start it. Jobs run until ctx ends, and are skipped while
// mayWrite returns false. replan is called when Plan should be called again, and must not block.
func StartQueue(ctx context.Context, run func(func()), replan func(), mayWrite func() bool) *Queue {
	q := &Queue{
		names:   workqueue.NewTypedDelayingQueue[types.NamespacedName](),
		backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[types.NamespacedName](firstRetry, longestRetry),
		replan:  replan, mayWrite: mayWrite, tasks: map[types.NamespacedName]*task{},
	}
	context.AfterFunc(ctx, q.names.ShutDown)
	run(func() { q.dispatch(ctx) })
	return q
}

// Plan replaces the jobs with those that plan returns, and returns the last error of each job that is failing. plan must take its
// own snapshot of the objects. No job finishes while plan runs, so a finished job is never planned again.
func (q *Queue) Plan(ctx context.Context, plan func() Jobs) map[types.NamespacedName]error {
	began := time.Now()
	failed := q.replace(plan)
	if q.names.Len() > concurrentJobs { // each finished job triggers a Plan, so leave most of the time to the jobs
		retry.Sleep(ctx, 4*time.Since(began))
	}
	return failed
}

func (q *Queue) replace(plan func() Jobs) map[types.NamespacedName]error {
	q.mu.Lock()
	defer q.mu.Unlock()
	jobs, failed := plan(), map[types.NamespacedName]error{}
	for name, t := range q.tasks {
		if jobs[name] == nil && !t.running {
			q.forget(name)
		} else if jobs[name] != nil && t.err != nil {
			failed[name] = t.err
		}
		t.job, t.replanned = jobs[name], t.running
	}
	for name, job := range jobs {
		if q.tasks[name] == nil {
			q.tasks[name] = &task{job: job}
			q.names.Add(name)
		}
	}
	q.failing = len(failed)
	return failed
}

func (q *Queue) forget(name types.NamespacedName) {
	delete(q.tasks, name)
	q.backoff.Forget(name)
}

func (q *Queue) dispatch(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	slots := make(chan struct{}, concurrentJobs)
	for name, shutDown := q.names.Get(); !shutDown && ctx.Err() == nil; name, shutDown = q.names.Get() {
		slots <- struct{}{}
		wg.Go(func() {
			free := sync.OnceFunc(func() { <-slots })
			defer free()
			defer time.AfterFunc(slowJob, free).Stop()
			defer q.names.Done(name)
			q.try(ctx, name)
		})
	}
}

func (q *Queue) try(ctx context.Context, name types.NamespacedName) {
	q.mu.Lock()
	t := q.tasks[name]
	if t == nil {
		q.mu.Unlock()
		return
	}
	job := t.job
	t.running = true
	q.mu.Unlock()

	var err error
	if q.mayWrite() {
		writing, cancel := context.WithTimeout(ctx, jobTimeout)
		defer cancel()
		err = job(writing, q.backoff.NumRequeues(name) > 0)
	}
	if ctx.Err() == nil {
		q.finish(name, t, err)
	}
}

func (q *Queue) finish(name types.NamespacedName, t *task, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t.running = false
	if err == nil || t.job == nil {
		q.forget(name)
		if t.err != nil {
			q.replan()
		} else if t.replanned { // delayed, or a job that changes nothing could be planned in a tight loop
			time.AfterFunc(replanDelay, q.replan)
		}
		return
	}
	if !apierrors.IsConflict(err) && fmt.Sprint(t.err) != err.Error() { // a conflict only means that the cache lags
		t.err = err
		q.replan()
	}
	wait := q.backoff.When(name)
	if isRefusal(err) {
		wait = max(wait, min(waitPerRefusal*time.Duration(q.failing), longestRefusalWait))
	}
	q.names.AddAfter(name, wait)
}

// isRefusal reports whether an error will persist until someone intervenes.
func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsNotFound(err) ||
		errors.As(err, new(ForeignError)) || errors.As(err, new(alteredError))
}
