package apply

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"sync"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/retry"
)

// An Event is something to tell of a core object. Those of a Namespace go to the default one.
type Event struct {
	Kind, Type, Reason, Message string
	// UID, if set, is the object's, so that an object that was made again is told again.
	UID types.UID
}

// EventsConfig configures Events.
type EventsConfig struct {
	Clientset kubernetes.Interface
	Replica   string // that tells, if it has a name
	Log       logr.Logger
	// Find returns the object that an Event is about, or nil if there is nothing to tell any more.
	Find func(context.Context, types.NamespacedName, Event) (metav1.Object, error)
}

// Events records an Event for an object when what there is to tell of it changes.
// They have a Queue of their own, so that they hold up no other write.
type Events struct {
	conf     EventsConfig
	queue    *Queue
	pace     *rate.Limiter
	logLimit retry.LogLimiter

	mu   sync.Mutex
	told map[types.NamespacedName]Event
}

// StartEvents takes the arguments of StartQueue.
func StartEvents(ctx context.Context, run func(func()), replan func(), mayWrite func() bool, conf EventsConfig) *Events {
	return &Events{
		conf: conf, queue: StartQueue(ctx, run, replan, mayWrite),
		pace: rate.NewLimiter(20, concurrentJobs), told: map[types.NamespacedName]Event{},
	}
}

// Tell records those of the current Events that differ from the last of their object. It forgets the objects that
// have none. current gets the Events that were last recorded, and must not keep them. Call Tell serially.
func (e *Events) Tell(ctx context.Context, current func(told map[types.NamespacedName]Event) map[types.NamespacedName]Event) {
	failed := e.queue.Plan(ctx, func() Jobs {
		e.mu.Lock()
		defer e.mu.Unlock()
		events, jobs := current(e.told), Jobs{}
		maps.DeleteFunc(e.told, func(name types.NamespacedName, _ Event) bool { return events[name] == Event{} })
		for name, event := range events {
			if event != e.told[name] {
				jobs[name] = func(ctx context.Context, _ bool) error { return e.record(ctx, name, event) }
			}
		}
		return jobs
	})
	for name, err := range failed {
		if e.logLimit.Allow(err) {
			e.conf.Log.Error(err, "cannot record an Event", "about", name.String())
		}
	}
}

func (e *Events) record(ctx context.Context, name types.NamespacedName, event Event) error {
	if err := e.pace.Wait(ctx); err != nil {
		return err
	}
	about, err := e.conf.Find(ctx, name, event)
	if about != nil {
		err = e.create(ctx, about, event)
	}
	if err != nil && !apierrors.IsAlreadyExists(err) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.told[name] = event
	return nil
}

// create names the Event after its content and the object's version, so that a new leader repeats none.
func (e *Events) create(ctx context.Context, about metav1.Object, event Event) error {
	digest, now := sha256.Sum256(fmt.Appendln(nil, about.GetUID(), about.GetResourceVersion(), event.Reason, event.Message)), metav1.Now()
	_, err := e.conf.Clientset.CoreV1().Events(cmp.Or(about.GetNamespace(), metav1.NamespaceDefault)).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("postern.%.10x", digest)},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: event.Kind, Namespace: about.GetNamespace(), Name: about.GetName(),
			UID: about.GetUID(), ResourceVersion: about.GetResourceVersion(),
		},
		Type: event.Type, Reason: event.Reason, Message: fmt.Sprintf("%.1000s", event.Message),
		Source: corev1.EventSource{Component: "postern", Host: e.conf.Replica}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
	return err
}
