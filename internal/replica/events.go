package replica

import (
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/manifest"
	"github.com/postern-dev/postern/internal/publish"
	"github.com/postern-dev/postern/internal/retry"
)

// A fault is what an Event says of a ConfigMap. The zero fault is a recovery.
type fault struct{ reason, message string }

// recordEvents has the leader tell of each ConfigMap that turns bad or recovers.
func (r *Replica) recordEvents(ctx context.Context) {
	const gap, retryPeriod = 50 * time.Millisecond, 5 * time.Second
	told := map[string]fault{}
	var complaint retry.Complaint
	r.faultNews.RunEvery(ctx, retryPeriod, func() {
		// One that begins to lead tells of all. The names of Events keep that from repeating any.
		if r.conf.State.Team.Get().Follower {
			clear(told)
			return
		}
		faults := r.faults()
		names := maps.Clone(told)
		maps.Copy(names, faults)
		for name := range names {
			if faults[name] == told[name] {
				continue
			}
			// The term may have ended since, which also empties the failures of imports.
			if r.conf.State.Team.Get().Follower {
				return
			}
			if err := r.record(ctx, name, faults[name]); err != nil {
				if ctx.Err() == nil && complaint.Due(err) {
					r.conf.Log.Error(err, "cannot record an Event", "configMap", name)
				}
				retry.Sleep(ctx, time.Second)
				return
			}
			if told[name] = faults[name]; faults[name] == (fault{}) {
				delete(told, name)
			}
			retry.Sleep(ctx, gap)
		}
	})
}

func (r *Replica) faults() map[string]fault {
	faults := map[string]fault{}
	add := func(reason string, problems []config.Problem) {
		for _, problem := range problems {
			if _, has := faults[problem.ConfigMap]; !has && !problem.Warning {
				faults[problem.ConfigMap] = fault{reason, fmt.Sprintf("%.1000s", problem.Detail())}
			}
		}
	}
	for _, feed := range r.conf.State.Status() {
		add("Invalid", feed.Problems)
	}
	add("NotEnforced", r.conf.State.ImportFailures.Get())
	return faults
}

func (r *Replica) record(ctx context.Context, name string, f fault) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	core := r.conf.Clientset.CoreV1()
	// kubectl describe goes by the UID. The Role allows no get.
	found, err := core.ConfigMaps(r.conf.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String(), LabelSelector: r.conf.Settings.LabelKey,
	})
	if err != nil || len(found.Items) == 0 {
		return err
	}
	cm, eventType := found.Items[0], corev1.EventTypeWarning
	if f == (fault{}) {
		if manifest.Document(&cm).Empty() { // it has not recovered, but is gone
			return nil
		}
		f, eventType = fault{"Recovered", "the ConfigMap is valid and in force again"}, corev1.EventTypeNormal
	}
	return publish.Event{Kind: "ConfigMap", About: &cm, Type: eventType, Reason: f.reason, Message: f.message, Replica: r.conf.PodName}.Record(ctx, r.conf.Clientset)
}
