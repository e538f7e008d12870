package apply

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/kube/listwatch"
)

// A Writer is the part of a typed client that is needed to create or update an object.
type Writer[O listwatch.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (O, error)
	Create(context.Context, O, metav1.CreateOptions) (O, error)
	Update(context.Context, O, metav1.UpdateOptions) (O, error)
}

// An Edit changes an object to its wanted state. exists is false if the object is about to be created. If it returns an error,
// nothing is written.
type Edit[O listwatch.Object] func(object O, exists bool) error

// Upsert reads the object that has initial's name, and updates it if edit changes it. If there is none, it edits and creates
// initial. It returns the stored object or, with an error, the verb of the request that failed.
func Upsert[O listwatch.Object](ctx context.Context, client Writer[O], initial O, edit Edit[O]) (stored O, verb string, err error) {
	have, err := client.Get(ctx, initial.GetName(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return UpsertKnown(ctx, client, initial, false, edit)
	case err != nil:
		return have, "get", err
	}
	return UpsertKnown(ctx, client, have, true, edit)
}

// UpsertKnown is Upsert for a caller that already has the stored object, or knows that there is none.
func UpsertKnown[O listwatch.Object](ctx context.Context, client Writer[O], have O, exists bool, edit Edit[O]) (O, string, error) {
	object := have.DeepCopyObject().(O)
	if err := edit(object, exists); err != nil || exists && equality.Semantic.DeepEqual(have, object) {
		return have, "", err
	}
	if exists {
		stored, err := client.Update(ctx, object, metav1.UpdateOptions{})
		return stored, "update", err
	}
	stored, err := client.Create(ctx, object, metav1.CreateOptions{})
	return stored, "create", err
}
