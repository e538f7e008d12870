package replica

import (
	"context"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/apply"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/retry"
)

const (
	renewPeriod = report.Lifetime / 3
	// A change is written at once. Further changes within this time are combined into one write.
	writeGap = 100 * time.Millisecond
)

func (r *Replica) leaseName() string { return r.conf.ServiceName + "-replica-" + r.conf.PodName }

func (r *Replica) keepReporting(ctx context.Context) {
	var lease *coordinationv1.Lease // nil after an error
	var logLimit retry.LogLimiter
	r.reportLoop.RunEvery(ctx, time.Second, func() {
		encoded := r.report().Encode()
		unchanged := lease != nil && lease.Annotations[report.Annotation] == encoded
		if unchanged && time.Since(lease.Spec.RenewTime.Time).Abs() < renewPeriod-time.Second {
			return
		}
		var err error
		lease, err = r.write(ctx, lease, encoded)
		if err != nil && ctx.Err() == nil && logLimit.Allow(err) {
			r.conf.Log.Error(err, "cannot write this replica's Lease; access is still enforced")
		}
		retry.Sleep(ctx, writeGap)
	})

	last, cancel := shutdownContext(ctx)
	defer cancel()
	if err := r.leases.Delete(last, r.leaseName(), metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		r.conf.Log.Error(err, "cannot delete this replica's Lease")
	}
}

func (r *Replica) report() report.Report {
	r.mu.Lock()
	leading := r.leading
	r.mu.Unlock()
	now := report.Report{
		Pod: r.conf.PodName, IPs: r.conf.PodIPs, Build: r.conf.Build, Leader: leading, Instance: r.conf.Instance,
		PublicAddress: r.conf.PublicAddress, Settings: r.conf.Settings, Serving: r.conf.Serving.Get(), Issuers: r.conf.Issuers.Get(),
	}
	now.Failures = slices.Concat(now.Failures, r.conf.ImportFailures.Get())
	table := r.conf.State.Table()
	now.Settings.Services, now.Unreadable = table.Scope(), table.Unreadable()
	feeds := r.conf.State.Status()
	now.Enforced, now.BrokenWatches = r.versions.report(feeds)
	for _, feed := range feeds {
		now.Problems = append(now.Problems, feed.Problems...)
	}
	return now
}

// A versionReporter omits versions that may be misleading. While a watch is broken, etcd may be restored from a backup, and new
// edits then get lower versions than the one that is enforced.
type versionReporter struct {
	beforeBreak map[configmap.Kind]string // omitted until the feed's version changes, which may be after its watch recovers
}

func (v *versionReporter) report(feeds []enforce.FeedStatus) (enforced, broken map[configmap.Kind]string) {
	enforced, broken = map[configmap.Kind]string{}, map[configmap.Kind]string{}
	omitted := map[configmap.Kind]string{}
	for _, feed := range feeds {
		if feed.Trouble != nil {
			broken[feed.Kind] = fmt.Sprintf("%.400s", feed.Trouble)
		}
		if feed.Input && feed.Version == "" { // no command waits for it
			continue
		}
		if feed.Trouble != nil || v.beforeBreak[feed.Kind] == feed.Version {
			enforced[feed.Kind], omitted[feed.Kind] = "", feed.Version
		} else {
			enforced[feed.Kind] = feed.Version
		}
	}
	v.beforeBreak = omitted
	return enforced, broken
}

func (r *Replica) write(ctx context.Context, lease *coordinationv1.Lease, encoded string) (*coordinationv1.Lease, error) {
	// At shutdown, let a write in progress finish, so that it is not applied after the Lease is deleted.
	writing, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(shutdownTimeout/2, cancel) })()

	edit := func(lease *coordinationv1.Lease, _ bool) error {
		metav1.SetMetaDataLabel(&lease.ObjectMeta, report.Label, r.conf.ServiceName)
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, report.Annotation, encoded)
		if r.conf.PodUID != "" {
			lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: r.conf.PodName, UID: r.conf.PodUID}}
		}
		lease.Spec = coordinationv1.LeaseSpec{
			HolderIdentity: &r.conf.PodName, RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(report.Lifetime / time.Second)),
		}
		return nil
	}
	var err error
	if lease != nil {
		lease, _, err = apply.UpsertKnown(writing, r.leases, lease, true, edit)
	} else {
		lease, _, err = apply.Upsert(writing, r.leases, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: r.leaseName()}}, edit)
	}
	if err != nil {
		return nil, err
	}
	return lease, nil
}
