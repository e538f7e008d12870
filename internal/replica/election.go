package replica

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// A dead leader is replaced within leaderLease and two jittered retries: under 17 s.
const leaderLease, leaderRenewal, leaderRetry = 12 * time.Second, 8 * time.Second, time.Second

// campaign stands for election again after each loss.
func (r *Replica) campaign(ctx context.Context) error {
	lock := &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: r.conf.Namespace, Name: r.conf.ServiceName + "-leader"},
		Client:     r.conf.Clientset.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: r.conf.PodName},
	}
	for ctx.Err() == nil {
		elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock: boundedLock{lock}, LeaseDuration: leaderLease, RenewDeadline: leaderRenewal, RetryPeriod: leaderRetry,
			Callbacks: leaderelection.LeaderCallbacks{
				// The elector does not wait for this, so it may come after the term.
				OnStartedLeading: func(term context.Context) { r.lead(func() bool { return term.Err() == nil && ctx.Err() == nil }) },
				OnStoppedLeading: func() {},
			},
		})
		if err != nil {
			return err
		}
		// It would log each retry. The report's Lease fails alike, and says so sparingly.
		elector.Run(logr.NewContext(ctx, logr.Discard()))
		r.lead(func() bool { return false })
	}
	r.handOver(ctx, lock)
	return nil
}

func (r *Replica) lead(leads func() bool) {
	r.update(func() {
		if now := leads(); now != r.leading {
			r.leading = now
			r.conf.Log.Info("leadership changed", "leading", now)
		}
	})
	r.news.Kick()
}

// handOver spares the others the wait for the Lease to run out.
func (r *Replica) handOver(ctx context.Context, lock resourcelock.Interface) {
	ctx, cancel := farewell(ctx)
	defer cancel()
	if record, _, err := lock.Get(ctx); err == nil && record.HolderIdentity == lock.Identity() {
		record.HolderIdentity, record.LeaseDurationSeconds = "", 1
		_ = lock.Update(ctx, *record) // then they wait after all
	}
}

// boundedLock keeps a request that is never answered from ending the campaign.
type boundedLock struct{ resourcelock.Interface }

func (l boundedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return l.Interface.Get(ctx)
}
