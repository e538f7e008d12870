package replica

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/kube/apply"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

var recovered = apply.Event{
	Kind: "ConfigMap", Type: corev1.EventTypeNormal, Reason: "Recovered", Message: "the ConfigMap is valid and in force again",
}

// recordEvents records an Event, on the leader only, for each ConfigMap that gets a problem or recovers.
func (r *Replica) recordEvents(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	leads := func() bool { return !r.conf.Team.Get().Follower }
	events := apply.StartEvents(ctx, wg.Go, r.eventLoop.Kick, leads, apply.EventsConfig{
		Clientset: r.conf.Clientset, Replica: r.conf.PodName, Log: r.conf.Log, Find: r.findConfigMap,
	})
	r.eventLoop.Run(ctx, func() {
		events.Record(ctx, func(recorded apply.EventsByName) apply.EventsByName {
			if !leads() {
				return nil
			}
			current := r.warnings()
			for name, last := range recorded {
				if _, bad := current[name]; !bad && last != recovered {
					current[name] = recovered
				}
			}
			return current
		})
	})
}

func (r *Replica) warnings() apply.EventsByName {
	warnings := apply.EventsByName{}
	add := func(reason string, problems []configmap.Problem) {
		for _, problem := range problems {
			name := types.NamespacedName{Namespace: r.conf.Namespace, Name: problem.ConfigMap}
			if _, has := warnings[name]; !has && !problem.Warning {
				message := fmt.Sprintf("%.1000s", problem.Detail())
				warnings[name] = apply.Event{Kind: "ConfigMap", Type: corev1.EventTypeWarning, Reason: reason, Message: message}
			}
		}
	}
	for _, feed := range r.conf.State.Status() {
		add("Invalid", feed.Problems)
	}
	add("NotEnforced", r.conf.ImportFailures.Get())
	return warnings
}

func (r *Replica) findConfigMap(ctx context.Context, name types.NamespacedName, event apply.Event) (metav1.Object, error) {
	found, err := apply.FindConfigMap(ctx, r.conf.Clientset, name, r.conf.Settings.LabelKey)
	// An emptied ConfigMap counts as deleted, not as recovered.
	if found == nil || event == recovered && catalog.DocumentOf(found).Empty() {
		return nil, err
	}
	return found, nil
}
