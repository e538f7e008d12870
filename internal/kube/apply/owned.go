// Package apply creates, updates and deletes generated objects on the API server. It recognizes its own objects by their labels
// and never writes to others. It does not build the objects, and must not import the data plane.
package apply

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/kube/listwatch"
)

// A Client is the part of a typed client that is needed to own objects.
type Client[O listwatch.Object, L runtime.Object] interface {
	listwatch.Client[L]
	deleter[O]
}

type deleter[O listwatch.Object] interface {
	Writer[O]
	Delete(context.Context, string, metav1.DeleteOptions) error
}

// A Type describes how to manage objects of one kind.
type Type[O listwatch.Object] struct {
	Kind, Resource string // for messages: "Service", "services"
	// Overlay copies the fields that postern manages, other than metadata, from want to object.
	Overlay func(object, want O)
	// Adopt, if set, reports whether an existing object that lacks our labels may be taken over.
	Adopt func(ctx context.Context, object, want O) (bool, error)
}

// Owned is the objects of one type that carry a set of labels, in some namespaces.
type Owned[O listwatch.Object] struct {
	Type[O]
	Watched[O]
	client func(namespace string) deleter[O]
	labels labels.Set
}

// Own returns an Owned whose caches are empty until Start is called.
func Own[O listwatch.Object, L runtime.Object, C Client[O, L]](
	t Type[O], client func(namespace string) C, ownLabels labels.Set, namespaces []string, log logr.Logger, changed func(),
) *Owned[O] {
	watched := Watch[O, L](t.Resource, client, ownLabels.AsSelector(), namespaces, log, changed)
	return &Owned[O]{t, watched, func(namespace string) deleter[O] { return client(namespace) }, ownLabels}
}

// A ForeignError means that an object of the wanted name exists and belongs to someone else.
type ForeignError struct {
	Kind string
	Name types.NamespacedName
}

func (e ForeignError) Error() string {
	return fmt.Sprintf("%s %s exists and is not this gateway's, so it is left alone (choose another name)", e.Kind, e.Name)
}

// An alteredError means that the API server stored something other than what was sent. Treating that as an error makes the
// retries back off. Otherwise each write's own watch event would trigger the next write.
type alteredError struct {
	kind string
	name types.NamespacedName
}

func (e alteredError) Error() string {
	return fmt.Sprintf("%s %s is altered each time that it is written (exempt it from the admission webhook or policy that does so)",
		e.kind, e.name)
}

// wasWritten reports whether Ensure, having returned err, also returned the stored object.
func wasWritten(err error) bool { return err == nil || errors.As(err, new(alteredError)) }

// repair keeps the labels and annotations that others have added.
func (o *Owned[O]) repair(object, want O) {
	object.SetLabels(labels.Merge(object.GetLabels(), want.GetLabels()))
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), want.GetAnnotations()))
	if owners := want.GetOwnerReferences(); owners != nil {
		object.SetOwnerReferences(owners)
	}
	o.Overlay(object, want)
}

// UpToDate reports whether Ensure would have nothing to write.
func (o *Owned[O]) UpToDate(view View[O], want O) bool {
	have, ok := view.Objects[listwatch.NameOf(want)]
	return ok && o.matches(have, want)
}

func (o *Owned[O]) matches(have, want O) bool {
	repaired := have.DeepCopyObject().(O)
	o.repair(repaired, want)
	return equality.Semantic.DeepEqual(have, repaired)
}

// Ensure creates or repairs an object. Set isRetry after an error: Ensure then reads before it tries to create, so that waiting
// for a name to become free causes no writes.
func (o *Owned[O]) Ensure(ctx context.Context, view View[O], want O, isRetry bool) (written O, err error) {
	client := o.client(want.GetNamespace())
	edit := func(object O, exists bool) error {
		if !exists {
			return nil
		}
		err := o.claim(ctx, object, want)
		o.repair(object, want)
		return err
	}
	if have, found := view.Objects[listwatch.NameOf(want)]; found {
		written, _, err = UpsertKnown(ctx, client, have, true, edit)
	} else {
		if !isRetry {
			written, _, err = UpsertKnown(ctx, client, want, false, edit)
		}
		if isRetry || apierrors.IsAlreadyExists(err) {
			written, _, err = Upsert(ctx, client, want, edit)
		}
	}
	if err != nil {
		return written, err
	}
	o.cacheOf(want.GetNamespace()).Wrote(written.DeepCopyObject().(O))
	if !o.matches(written, want) {
		return written, alteredError{o.Kind, listwatch.NameOf(want)}
	}
	return written, nil
}

// EnsureJob returns a Job that calls Ensure.
func (o *Owned[O]) EnsureJob(view View[O], want O) Job {
	return func(ctx context.Context, isRetry bool) error {
		_, err := o.Ensure(ctx, view, want, isRetry)
		return err
	}
}

func (o *Owned[O]) claim(ctx context.Context, have, want O) error {
	if o.labels.AsSelector().Matches(labels.Set(have.GetLabels())) {
		return nil
	}
	if o.Adopt != nil {
		if ours, err := o.Adopt(ctx, have, want); ours || err != nil {
			return err
		}
	}
	return ForeignError{o.Kind, listwatch.NameOf(have)}
}

// Delete deletes an object from a View, unless it has changed since the View was taken: it may now belong to someone else.
func (o *Owned[O]) Delete(ctx context.Context, have O) error {
	if have.GetDeletionTimestamp() != nil {
		return nil
	}
	unchanged := &metav1.Preconditions{UID: new(have.GetUID()), ResourceVersion: new(have.GetResourceVersion())}
	err := o.client(have.GetNamespace()).Delete(ctx, have.GetName(), metav1.DeleteOptions{Preconditions: unchanged})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	o.cacheOf(have.GetNamespace()).Deleted(have)
	return nil
}
