package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

func startQueue(t *testing.T, mayWrite bool) (q *Queue, replans *atomic.Int32) {
	replans = new(atomic.Int32)
	return StartQueue(t.Context(), func(run func()) { go run() }, func() { replans.Add(1) }, func() bool { return mayWrite }), replans
}

func plan(t *testing.T, q *Queue, jobs Jobs) map[types.NamespacedName]error {
	defer synctest.Wait()
	return q.Plan(t.Context(), func() Jobs { return jobs })
}

func hang(ctx context.Context, _ bool) error {
	<-ctx.Done()
	return ctx.Err()
}

var web = types.NamespacedName{Name: "web"}

func TestJobsThatHangDelayNoOtherJob(t *testing.T) {
	for hanging, wait := range map[int]time.Duration{1: 0, 2 * concurrentJobs: 2 * slowJob} {
		synctest.Test(t, func(t *testing.T) {
			q, _ := startQueue(t, true)
			jobs, done := Jobs{}, atomic.Bool{}
			for i := range hanging {
				jobs[types.NamespacedName{Name: fmt.Sprint(i)}] = hang
			}
			plan(t, q, jobs)
			jobs[web] = func(context.Context, bool) error { done.Store(true); return nil }
			plan(t, q, jobs)
			time.Sleep(wait + time.Millisecond)
			if !done.Load() {
				t.Errorf("beside %d jobs that hang, another is not done after %s", hanging, wait)
			}
		})
	}
}

func TestAJobPlannedWhileItsNameIsBeingWrittenIsPlannedAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, replans := startQueue(t, true)
		plan(t, q, Jobs{web: func(context.Context, bool) error { time.Sleep(time.Second); return nil }})
		plan(t, q, Jobs{web: func(context.Context, bool) error { t.Error("a job from an outdated view ran"); return nil }})
		time.Sleep(time.Minute)
		if replans.Load() != 1 {
			t.Errorf("%d calls for a new plan", replans.Load())
		}
	})
}

func TestAFailedJobBacksOffHoweverOftenItIsPlannedAndStopsWhenItIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, _ := startQueue(t, true)
		began, tries, down := time.Now(), make(chan string, 100), errors.New("down")
		jobs := Jobs{web: func(_ context.Context, again bool) error { tries <- fmt.Sprint(time.Since(began), again); return down }}
		for i := range 20 {
			if failed := plan(t, q, jobs); i > 0 && !errors.Is(failed[web], down) {
				t.Fatalf("got %v", failed)
			}
			time.Sleep(11 * time.Millisecond)
		}
		plan(t, q, nil)
		time.Sleep(time.Minute)
		var got []string
		for len(tries) > 0 {
			got = append(got, <-tries)
		}
		if want := []string{"0s false", "50ms true", "150ms true"}; !slices.Equal(got, want) {
			t.Errorf("tried at %q, want %q", got, want)
		}
	})
}

func TestAJobThatSucceedsAsksForNoPlanByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, replans := startQueue(t, true)
		plan(t, q, Jobs{web: func(context.Context, bool) error { return nil }})
		time.Sleep(time.Minute)
		if replans.Load() != 0 {
			t.Error("deleting an object that a finalizer holds would be planned without end")
		}
	})
}

func TestAReplicaThatMayNotWriteRunsNoJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, _ := startQueue(t, false)
		plan(t, q, Jobs{web: func(context.Context, bool) error { t.Error("it ran"); return nil }})
	})
}
