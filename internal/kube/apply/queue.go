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
	// So many jobs run at once, not counting those that have run for longer than slowJob.
	concurrentJobs, slowJob = 8, 500 * time.Millisecond
	jobTimeout              = 15 * time.Second

	firstRetry, longestRetry = 50 * time.Millisecond, 1500 * time.Millisecond
	// Jobs that are refused share a budget of tries, so that a thousand imports into
	// a namespace that is terminating do not flood the API server.
	waitPerRefusal, longestRefusalWait = 50 * time.Millisecond, 30 * time.Second
)

// A Job writes what one name lacks. again is set if its last try failed.
type Job func(ctx context.Context, again bool) error

// Jobs are all that is still to be written.
type Jobs = map[types.NamespacedName]Job

// A Queue runs Jobs and retries those that fail. No name waits for another, and none has two jobs running.
type Queue struct {
	names    workqueue.TypedDelayingInterface[types.NamespacedName]
	backoff  workqueue.TypedRateLimiter[types.NamespacedName]
	replan   func()
	mayWrite func() bool

	mu      sync.Mutex // guards the fields below and those of the tasks, and is held while planning
	tasks   map[types.NamespacedName]*task
	failing int // tasks, as of the last plan
}

// A task is queued, running, or waiting for a retry.
type task struct {
	job       Job
	err       error // why its last try failed
	running   bool
	replanned bool // while it ran, so what is wanted may have changed
}

// StartQueue has run called with the goroutine that does the jobs, while mayWrite holds and until ctx ends.
// replan must not block. It is called when Plan has something new to return, or to plan from.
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

// Plan replaces the jobs with those that plan returns, and returns why each that was tried is not done.
// plan must take its view of the objects itself: no job finishes while it runs, so no finished job is planned again.
func (q *Queue) Plan(ctx context.Context, plan func() Jobs) map[types.NamespacedName]error {
	began := time.Now()
	failed := q.replace(plan)
	if q.names.Len() > concurrentJobs { // each job that ends asks for a plan, so leave most of the time to the jobs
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
		} else if t.replanned { // not at once, or a job that changes nothing could be planned without end
			time.AfterFunc(firstRetry, q.replan)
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

// isRefusal reports whether an error will last until someone does something about it.
func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsNotFound(err) ||
		errors.As(err, new(ForeignError)) || errors.As(err, new(alteredError))
}
