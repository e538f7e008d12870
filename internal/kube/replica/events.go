package replica

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/kube/apply"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

type eventsByName = map[types.NamespacedName]apply.Event

var recovered = apply.Event{
	Kind: "ConfigMap", Type: corev1.EventTypeNormal, Reason: "Recovered", Message: "the ConfigMap is valid and in force again",
}

// recordEvents has the leader tell of each ConfigMap that turns bad or recovers.
func (r *Replica) recordEvents(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	leads := func() bool { return !r.conf.Team.Get().Follower }
	events := apply.StartEvents(ctx, wg.Go, r.faultNews.Kick, leads, apply.EventsConfig{
		Clientset: r.conf.Clientset, Replica: r.conf.PodName, Log: r.conf.Log, Find: r.findConfigMap,
	})
	r.faultNews.Run(ctx, func() {
		events.Tell(ctx, func(told eventsByName) eventsByName {
			if !leads() {
				return nil
			}
			current := r.faults()
			for name, last := range told {
				if _, bad := current[name]; !bad && last != recovered {
					current[name] = recovered
				}
			}
			return current
		})
	})
}

func (r *Replica) faults() eventsByName {
	faults := eventsByName{}
	add := func(reason string, problems []configmap.Problem) {
		for _, problem := range problems {
			name := types.NamespacedName{Namespace: r.conf.Namespace, Name: problem.ConfigMap}
			if _, has := faults[name]; !has && !problem.Warning {
				message := fmt.Sprintf("%.1000s", problem.Detail())
				faults[name] = apply.Event{Kind: "ConfigMap", Type: corev1.EventTypeWarning, Reason: reason, Message: message}
			}
		}
	}
	for _, feed := range r.conf.State.Status() {
		add("Invalid", feed.Problems)
	}
	add("NotEnforced", r.conf.ImportFailures.Get())
	return faults
}

func (r *Replica) findConfigMap(ctx context.Context, name types.NamespacedName, event apply.Event) (metav1.Object, error) {
	// kubectl describe goes by the UID. The Role allows no get.
	found, err := r.conf.Clientset.CoreV1().ConfigMaps(name.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("metadata.name", name.Name).String(), LabelSelector: r.conf.Settings.LabelKey,
	})
	// One that was emptied has not recovered, but is gone.
	if err != nil || len(found.Items) == 0 || event == recovered && catalog.DocumentOf(&found.Items[0]).Empty() {
		return nil, err
	}
	return &found.Items[0], nil
}
