package extension

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/postern-dev/postern/internal/kube/apply"
	"github.com/postern-dev/postern/internal/kube/listwatch"
)

// An Object is one that a typed client returns.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Client is a typed client, such as clientset.CoreV1().Secrets(namespace).
type Client[O Object, L runtime.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (O, error)
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
	Create(context.Context, O, metav1.CreateOptions) (O, error)
	Update(context.Context, O, metav1.UpdateOptions) (O, error)
}

// A Source is a set of objects to watch. [Objects] creates one.
type Source struct {
	// follow reports each change, with the names of the policies that own the changed objects.
	follow func(ctx context.Context, log logr.Logger, healthy *atomic.Bool, changed func(owners []string))
}

// Objects returns those of a client's objects that match a selector.
func Objects[O Object, L runtime.Object](client Client[O, L], selector labels.Selector) Source {
	return Source{func(ctx context.Context, log logr.Logger, healthy *atomic.Bool, changed func([]string)) {
		listwatch.Watcher[O, L, ownedObject]{
			Resource: fmt.Sprintf("%T", *new(O)), Client: client, Selector: selector, Log: log,
			Convert: func(object O) ownedObject { return ownedObject{listwatch.NameOf(object).String(), ownerOf(object)} },
		}.Run(ctx, &ownerHandler{healthy: healthy, changed: changed, owners: map[string]string{}, outage: listwatch.OutageLog{Log: log}})
	}}
}

func ownerOf(object metav1.Object) string {
	if owner := metav1.GetControllerOf(object); owner != nil && owner.Kind == "ConfigMap" {
		return owner.Name
	}
	return ""
}

type ownedObject struct{ name, owner string }

type ownerHandler struct {
	healthy *atomic.Bool
	changed func(owners []string)
	owners  map[string]string // by object, so that one which loses its owner is noticed
	outage  listwatch.OutageLog
}

func (h *ownerHandler) Listing()        {}
func (h *ownerHandler) Progress(string) {}

func (h *ownerHandler) Broken(err error) {
	h.healthy.Store(false)
	h.outage.Broken(err)
}

func (h *ownerHandler) Replace(all []ownedObject, _ string) {
	h.outage.Recovered()
	owners := slices.Collect(maps.Values(h.owners))
	clear(h.owners)
	for _, s := range all {
		h.owners[s.name], owners = s.owner, append(owners, s.owner)
	}
	h.changed(owners)
	h.healthy.Store(true)
}

func (h *ownerHandler) Update(s ownedObject, _ string) {
	h.changed([]string{h.owners[s.name], s.owner})
	h.owners[s.name] = s.owner
}

func (h *ownerHandler) Delete(s ownedObject, _ string) {
	h.changed([]string{s.owner})
	delete(h.owners, s.name)
}

// ReconcileObject creates desired with the policy as its owner, so that Kubernetes deletes it with the policy. If the object exists,
// mutate must change it to the wanted state, and it is written only if that makes a difference. An existing object that the policy
// does not own is an error, and is not changed.
func ReconcileObject[O Object, L runtime.Object](
	ctx context.Context, r *Request, client Client[O, L], desired O, mutate func(existing O),
) (O, error) {
	stored, _, err := apply.Upsert(ctx, client, desired, func(object O, exists bool) error {
		switch {
		case !exists:
			owner := metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: r.Policy.Name, UID: r.Policy.UID, Controller: new(true)}
			object.SetOwnerReferences([]metav1.OwnerReference{owner})
		case metav1.IsControlledBy(object, r.Policy):
			mutate(object)
		default:
			return fmt.Errorf("%s exists and does not belong to the policy %s, so it is left alone", desired.GetName(), r.Policy.Name)
		}
		return nil
	})
	return stored, err
}
