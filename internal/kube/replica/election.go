package replica

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// A dead leader is replaced within leaderLease and two jittered retries: under 17 s.
const leaderLease, leaderRenewal, leaderRetry = 12 * time.Second, 8 * time.Second, time.Second

// An Election chooses the leader, which is the only replica that writes generated objects.
type Election struct {
	Clientset kubernetes.Interface
	Service   types.NamespacedName // the Service that the replicas share
	PodName   string
	Log       logr.Logger
	// Changed is called when this replica gains or loses the leadership. Calls do not overlap.
	Changed func(leading bool)

	mu      sync.Mutex
	leading bool
}

// Run takes part in the election until ctx ends, and rejoins it after losing the leadership.
func (e *Election) Run(ctx context.Context) error {
	lock := &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: e.Service.Namespace, Name: e.Service.Name + "-leader"},
		Client:     e.Clientset.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: e.PodName},
	}
	for ctx.Err() == nil {
		elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock: boundedLock{lock}, LeaseDuration: leaderLease, RenewDeadline: leaderRenewal, RetryPeriod: leaderRetry,
			Callbacks: leaderelection.LeaderCallbacks{
				// The elector does not wait for this callback, so it may run after the term has ended.
				OnStartedLeading: func(term context.Context) { e.lead(func() bool { return term.Err() == nil && ctx.Err() == nil }) },
				OnStoppedLeading: func() {},
			},
		})
		if err != nil {
			return err
		}
		// The elector would log each retry. Writing the report's Lease fails for the same reasons, and logs at a limited rate.
		elector.Run(logr.NewContext(ctx, logr.Discard()))
		e.lead(func() bool { return false })
	}
	handOver(ctx, lock)
	return nil
}

func (e *Election) lead(leads func() bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if now := leads(); now != e.leading {
		e.leading = now
		e.Log.Info("leadership changed", "leading", now)
		e.Changed(now)
	}
}

// handOver releases the Lease, so that the other replicas need not wait for it to expire.
func handOver(ctx context.Context, lock resourcelock.Interface) {
	ctx, cancel := shutdownContext(ctx)
	defer cancel()
	for { // a cancelled renewal may still be applied between the Get and the Update
		record, _, err := lock.Get(ctx)
		if err != nil || record.HolderIdentity != lock.Identity() {
			return
		}
		record.HolderIdentity, record.LeaseDurationSeconds = "", 1
		if !apierrors.IsConflict(lock.Update(ctx, *record)) {
			return
		}
	}
}

// boundedLock adds a timeout to each request, so that a request that hangs cannot stall the election.
type boundedLock struct{ resourcelock.Interface }

func (l boundedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return l.Interface.Get(ctx)
}

func (l boundedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return l.Interface.Create(ctx, record)
}

func (l boundedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return l.Interface.Update(ctx, record)
}
