package replica

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// muteLock stands for an API server that takes a request and never answers.
type muteLock struct{ resourcelock.Interface }

func (muteLock) Create(ctx context.Context, _ resourcelock.LeaderElectionRecord) error {
	<-ctx.Done()
	return ctx.Err()
}

func (l muteLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.Create(ctx, record)
}

func TestAnUnansweredWriteDoesNotEndTheCampaign(t *testing.T) {
	lock := boundedLock{muteLock{}}
	for verb, write := range map[string]func(context.Context, resourcelock.LeaderElectionRecord) error{"create": lock.Create, "update": lock.Update} {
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
