package replica

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// unresponsiveLock stands for an API server that takes a request and never answers.
type unresponsiveLock struct{ resourcelock.Interface }

func (unresponsiveLock) Create(ctx context.Context, _ resourcelock.LeaderElectionRecord) error {
	<-ctx.Done()
	return ctx.Err()
}

func (l unresponsiveLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.Create(ctx, record)
}

func TestAnUnansweredWriteDoesNotStallTheElection(t *testing.T) {
	lock := boundedLock{unresponsiveLock{}}
	writes := map[string]func(context.Context, resourcelock.LeaderElectionRecord) error{"create": lock.Create, "update": lock.Update}
	for verb, write := range writes {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			began := time.Now()
			if err := write(ctx, resourcelock.LeaderElectionRecord{}); err == nil || time.Since(began) > requestTimeout {
				t.Errorf("%s returned %v after %s", verb, err, time.Since(began))
			}
		})
	}
}

// overtakenLock is held by its owner, whose last renewal lands after the first read.
type overtakenLock struct {
	resourcelock.Interface
	holder string
	reads  int
}

func (*overtakenLock) Identity() string { return "owner" }

func (l *overtakenLock) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	l.reads++
	return &resourcelock.LeaderElectionRecord{HolderIdentity: l.holder}, nil, nil
}

func (l *overtakenLock) Update(_ context.Context, record resourcelock.LeaderElectionRecord) error {
	if l.reads == 1 {
		return apierrors.NewConflict(schema.GroupResource{}, "", nil)
	}
	l.holder = record.HolderIdentity
	return nil
}

func TestALateRenewalDoesNotPreventReleasingTheLease(t *testing.T) {
	lock := &overtakenLock{holder: "owner"}
	if handOver(t.Context(), lock); lock.holder != "" {
		t.Errorf("the Lease is still held by %q", lock.holder)
	}
}
