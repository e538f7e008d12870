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

// A Source is objects to watch. [Objects] makes one.
type Source struct {
	// follow tells of each change, with the policies that own what changed.
	follow func(ctx context.Context, log logr.Logger, inTouch *atomic.Bool, changed func(owners []string))
}

// Objects returns those of a client's objects that match a selector.
func Objects[O Object, L runtime.Object](client Client[O, L], selector labels.Selector) Source {
	return Source{func(ctx context.Context, log logr.Logger, inTouch *atomic.Bool, changed func([]string)) {
		listwatch.Watcher[O, L, sighting]{
			Resource: fmt.Sprintf("%T", *new(O)), Client: client, Selector: selector, Log: log,
			Convert: func(object O) sighting { return sighting{listwatch.NameOf(object).String(), ownerOf(object)} },
		}.Run(ctx, &ownerHandler{inTouch: inTouch, changed: changed, owners: map[string]string{}, trouble: listwatch.OutageLog{Log: log}})
	}}
}

func ownerOf(object metav1.Object) string {
	if owner := metav1.GetControllerOf(object); owner != nil && owner.Kind == "ConfigMap" {
		return owner.Name
	}
	return ""
}

type sighting struct{ name, owner string }

type ownerHandler struct {
	inTouch *atomic.Bool
	changed func(owners []string)
	owners  map[string]string // by object, so that one which loses its owner is noticed
	trouble listwatch.OutageLog
}

func (h *ownerHandler) Listing()        {}
func (h *ownerHandler) Progress(string) {}

func (h *ownerHandler) Broken(err error) {
	h.inTouch.Store(false)
	h.trouble.Broken(err)
}

func (h *ownerHandler) Replace(all []sighting, _ string) {
	h.trouble.Recovered()
	owners := slices.Collect(maps.Values(h.owners))
	clear(h.owners)
	for _, s := range all {
		h.owners[s.name], owners = s.owner, append(owners, s.owner)
	}
	h.changed(owners)
	h.inTouch.Store(true)
}

func (h *ownerHandler) Update(s sighting, _ string) {
	h.changed([]string{h.owners[s.name], s.owner})
	h.owners[s.name] = s.owner
}

func (h *ownerHandler) Delete(s sighting, _ string) {
	h.changed([]string{s.owner})
	delete(h.owners, s.name)
}

// ReconcileObject creates desired, owned by the policy, so that Kubernetes deletes it
// with that. If it exists, mutate is to bring it in line, and it is written only if
// that changes it. One that the policy does not own is an error, and is left alone.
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
