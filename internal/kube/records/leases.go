package records

import (
	"context"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/record"
)

// leases keeps each record in the annotations of a Lease.
type leases struct {
	client      typedcoordinationv1.LeaseInterface
	serviceName string
	log         logr.Logger
}

func storedOf(lease *coordinationv1.Lease) stored {
	return stored{
		Sealed: record.Sealed{
			Name: lease.Name, UID: string(lease.UID),
			Payload: lease.Annotations[record.PayloadAnnotation], Seal: lease.Annotations[record.SealAnnotation],
		},
		Created: lease.CreationTimestamp.Time, version: lease.ResourceVersion, deleting: lease.DeletionTimestamp != nil,
	}
}

func translate(verb string, err error) error {
	switch {
	case apierrors.IsNotFound(err) && verb != "update":
		return errMissing
	case apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		return errConflict
	}
	return listwatch.Explain(verb, "leases", err)
}

func result(verb string, lease *coordinationv1.Lease, err error) (stored, error) {
	if err != nil {
		return stored{}, translate(verb, err)
	}
	return storedOf(lease), nil
}

func (l leases) labels() labels.Set { return labels.Set{record.Label: l.serviceName} }

func (l leases) get(ctx context.Context, name string) (stored, error) {
	lease, err := l.client.Get(ctx, name, metav1.GetOptions{})
	if err == nil && lease.Labels[record.Label] != l.serviceName { // the watch takes it for deleted, and so must a refresh
		delete(lease.Annotations, record.SealAnnotation)
	}
	return result("get", lease, err)
}

func (l leases) create(ctx context.Context, name string) (stored, error) {
	empty := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: l.labels()}}
	lease, err := l.client.Create(ctx, empty, metav1.CreateOptions{})
	return result("create", lease, err)
}

func (l leases) update(ctx context.Context, s stored) (stored, error) {
	// The UID is a precondition too. Without it, the API server would create a Lease that was deleted meanwhile.
	lease, err := l.client.Update(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: s.Name, UID: types.UID(s.UID), ResourceVersion: s.version, Labels: l.labels(),
		Annotations: map[string]string{record.PayloadAnnotation: s.Payload, record.SealAnnotation: s.Seal},
	}}, metav1.UpdateOptions{})
	return result("update", lease, err)
}

func (l leases) remove(ctx context.Context, name, uid, version string) error {
	preconditions := metav1.NewUIDPreconditions(uid)
	if version != "" {
		preconditions.ResourceVersion = &version
	}
	return translate("delete", l.client.Delete(ctx, name, metav1.DeleteOptions{Preconditions: preconditions}))
}

func (l leases) follow(ctx context.Context, convert func(stored) object, into *input) {
	listwatch.Watcher[*coordinationv1.Lease, *coordinationv1.LeaseList, object]{
		Resource: "leases", Client: l.client, Selector: labels.SelectorFromSet(l.labels()), Relist: into.Relist(), Log: l.log, NeedsWatch: true,
		Convert: func(lease *coordinationv1.Lease) object { return convert(storedOf(lease)) },
	}.Run(ctx, into)
}
