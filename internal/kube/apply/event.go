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
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/retry"
)

// An Event is a Kubernetes Event about a core object. Events about a Namespace are created in the default namespace.
type Event struct {
	Kind, Type, Reason, Message string
	// UID, if set, is the object's UID, so that an object that was recreated gets the Event again.
	UID types.UID
}

// EventsByName maps the name of an object to its Event.
type EventsByName = map[types.NamespacedName]Event

// EventsConfig configures Events.
type EventsConfig struct {
	Clientset kubernetes.Interface
	Replica   string // the name of the reporting replica; optional
	Log       logr.Logger
	// Find returns the object that an Event is about, or nil if the Event is no longer needed.
	Find func(context.Context, types.NamespacedName, Event) (metav1.Object, error)
}

// Events records an object's Event whenever it differs from the previous one. It has its own Queue, so it delays no other write.
type Events struct {
	conf     EventsConfig
	queue    *Queue
	limiter  *rate.Limiter
	logLimit retry.LogLimiter

	mu       sync.Mutex
	recorded EventsByName
}

// StartEvents takes the arguments of StartQueue.
func StartEvents(ctx context.Context, run func(func()), replan func(), mayWrite func() bool, conf EventsConfig) *Events {
	return &Events{
		conf: conf, queue: StartQueue(ctx, run, replan, mayWrite),
		limiter: rate.NewLimiter(20, concurrentJobs), recorded: EventsByName{},
	}
}

// Record records each current Event that differs from its object's previous one, and forgets objects that have none. current
// receives the Events that were last recorded, and must not retain the map. Calls of Record must not overlap.
func (e *Events) Record(ctx context.Context, current func(recorded EventsByName) EventsByName) {
	failed := e.queue.Plan(ctx, func() Jobs {
		e.mu.Lock()
		defer e.mu.Unlock()
		events, jobs := current(e.recorded), Jobs{}
		maps.DeleteFunc(e.recorded, func(name types.NamespacedName, _ Event) bool { return events[name] == Event{} })
		for name, event := range events {
			if event != e.recorded[name] {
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
	if err := e.limiter.Wait(ctx); err != nil {
		return err
	}
	about, err := e.conf.Find(ctx, name, event)
	if about != nil {
		err = CreateEvent(ctx, e.conf.Clientset, e.conf.Replica, about, event)
	}
	if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.recorded[name] = event
	return nil
}

// FindConfigMap returns nil if there is none that has the name and the labels. kubectl describe finds an object's Events by its UID, so
// the name is not enough. This is a list because the Role does not allow get.
func FindConfigMap(ctx context.Context, clientset kubernetes.Interface, name types.NamespacedName, labelSelector string,
) (*corev1.ConfigMap, error) {
	found, err := clientset.CoreV1().ConfigMaps(name.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("metadata.name", name.Name).String(), LabelSelector: labelSelector,
	})
	if err != nil || len(found.Items) == 0 {
		return nil, err
	}
	return &found.Items[0], nil
}

// CreateEvent derives the Event's name from its content and the object's version, so that a new leader creates no duplicate.
func CreateEvent(ctx context.Context, clientset kubernetes.Interface, replica string, about metav1.Object, event Event) error {
	digest := sha256.Sum256(fmt.Appendln(nil, about.GetUID(), about.GetResourceVersion(), event.Reason, event.Message))
	now := metav1.Now()
	_, err := clientset.CoreV1().Events(cmp.Or(about.GetNamespace(), metav1.NamespaceDefault)).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("postern.%.10x", digest)},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: event.Kind, Namespace: about.GetNamespace(), Name: about.GetName(),
			UID: about.GetUID(), ResourceVersion: about.GetResourceVersion(),
		},
		Type: event.Type, Reason: event.Reason, Message: fmt.Sprintf("%.1000s", event.Message),
		Source: corev1.EventSource{Component: "postern", Host: replica}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return err
}
