package cluster

import (
	"context"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/record"
)

func (g *Installation) leases() typedcoordinationv1.LeaseInterface {
	return g.Clientset.CoordinationV1().Leases(g.Namespace)
}

// HasIssuer reports whether a ConfigMap is labelled as an issuer.
func (s *Snapshot) HasIssuer() bool {
	return slices.ContainsFunc(s.ConfigMaps, func(cm *corev1.ConfigMap) bool {
		return configmap.KindOf(cm.Labels[s.Settings.LabelKey]) == configmap.Issuer
	})
}

// UsesRecords reports whether sign-ins or approvals may give access.
func (s *Snapshot) UsesRecords() bool {
	return s.HasIssuer() || catalog.FromConfigMaps(s.ConfigMaps, s.Settings).HasOffers()
}

// ReadSignIns adds the sign-ins and the requests to the Inventory, or the reason why they cannot be read.
func (s *Snapshot) ReadSignIns(ctx context.Context) {
	g := s.Gateway
	list, err := g.leases().List(ctx, metav1.ListOptions{LabelSelector: record.Label + "=" + g.ServiceName})
	if err != nil {
		s.Inventory.SignIns = catalog.SignIns{Err: listwatch.Explain("list", "leases", err)}
		return
	}
	s.Inventory.SignIns, s.records = catalog.NoRecords(), map[string]*coordinationv1.Lease{}
	for i, lease := range list.Items {
		if lease.DeletionTimestamp == nil {
			s.records[lease.Name] = &list.Items[i]
			s.Inventory.SignIns.Add(record.Sealed{
				Name: lease.Name, Payload: lease.Annotations[record.PayloadAnnotation], Seal: lease.Annotations[record.SealAnnotation],
			})
		}
	}
}

// EndRecord ends a record that ReadSignIns has read, unless it has changed since. A deletion returns no version to wait for, so the
// seal is removed first, which already ends the sign-in or the request.
func (s *Snapshot) EndRecord(ctx context.Context, name string, versions Versions) error {
	unsealed := s.records[name].DeepCopy()
	delete(unsealed.Annotations, record.SealAnnotation)
	written, err := s.Gateway.leases().Update(ctx, unsealed, metav1.UpdateOptions{})
	if err == nil {
		s.Gateway.dropUnsealed(ctx, written, versions)
		return nil
	}
	delete(versions, record.FeedName) // someone else may have ended it, later than the recorded version
	// The leader deletes a record as soon as its user's key or offer is gone, and an update of a deleted Lease is a conflict.
	gone := apierrors.IsNotFound(err)
	if apierrors.IsConflict(err) {
		_, getErr := s.Gateway.leases().Get(ctx, name, metav1.GetOptions{})
		gone = apierrors.IsNotFound(getErr)
	}
	if gone {
		return nil
	}
	return listwatch.Explain("update", "the Lease "+name+" in "+s.Gateway.Where(), err)
}

// MarkRecords records a version for the records if none was written, so that a wait also covers the sign-ins that ended earlier.
// Replicas report the version of a record that has no seal, so it creates and deletes an empty one.
func (g *Installation) MarkRecords(ctx context.Context, versions Versions) error {
	if versions[record.FeedName] != "" {
		return nil
	}
	meta := metav1.ObjectMeta{GenerateName: "postern-wait-", Labels: map[string]string{record.Label: g.ServiceName}}
	marker, err := g.leases().Create(ctx, &coordinationv1.Lease{ObjectMeta: meta}, metav1.CreateOptions{})
	if err != nil {
		return listwatch.Explain("create", "leases", err)
	}
	g.dropUnsealed(ctx, marker, versions)
	return nil
}

// dropUnsealed records the version of a Lease that has no seal, and deletes it unless a new sign-in has taken it. The leader deletes a
// leftover.
func (g *Installation) dropUnsealed(ctx context.Context, lease *coordinationv1.Lease, versions Versions) {
	versions[record.FeedName] = lease.ResourceVersion
	unchanged := &metav1.Preconditions{UID: &lease.UID, ResourceVersion: &lease.ResourceVersion}
	_ = g.leases().Delete(ctx, lease.Name, metav1.DeleteOptions{Preconditions: unchanged})
}

// predatesSignIns reports whether the replica runs a release that has no sign-ins to end.
func (r Replica) predatesSignIns() bool {
	_, issuers := r.Enforced[configmap.Issuer]
	_, records := r.Enforced[record.FeedName]
	return r.Working() && !issuers && !records
}
