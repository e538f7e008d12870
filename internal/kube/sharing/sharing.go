// Package sharing stores, in Leases, what the replicas must agree on for imports from peers: the last offer of each peer, and the
// ports that the leader has chosen. It must not import the controllers or the data plane.
package sharing

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/postern-dev/postern/internal/kube/apply"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/service"
)

// These are stored, and must not change.
const (
	// label marks the Leases. Its value is the gateway's Service name.
	label           = "postern.dev/imports-of"
	peerAnnotation  = "postern.dev/peer"
	offerAnnotation = "postern.dev/offer"
	portsAnnotation = "postern.dev/ports"
)

const requestTimeout = 5 * time.Second

// Selector selects the Leases of a gateway, given the name of its Service.
func Selector(gateway string) labels.Selector { return labels.Set{label: gateway}.AsSelector() }

// Stored is what the Leases say.
type Stored struct {
	Offers map[string]service.Offer // by peer
	Ports  imports.Ledger
	// HasPorts is false if there is no such Lease.
	HasPorts bool

	offerLeases map[string]*coordinationv1.Lease // by peer, also those that cannot be read
	portsLease  *coordinationv1.Lease
}

// Decode reads a gateway's Leases. It takes over from earlier whatever has not changed since.
func Decode(gateway string, leases []*coordinationv1.Lease, earlier Stored) Stored {
	s := Stored{Offers: map[string]service.Offer{}, offerLeases: map[string]*coordinationv1.Lease{}}
	for _, lease := range leases {
		switch peer := lease.Annotations[peerAnnotation]; lease.Name {
		case portsName(gateway):
			s.portsLease, s.HasPorts, s.Ports = lease, true, earlier.Ports
			if !same(lease, earlier.portsLease) {
				s.Ports = imports.DecodeLedger(lease.Annotations[portsAnnotation])
			}
		case offerName(gateway, peer):
			s.offerLeases[peer] = lease
			if offer, known := earlier.Offers[peer]; known && same(lease, earlier.offerLeases[peer]) {
				s.Offers[peer] = offer
			} else if offer, err := service.DecodeOffer([]byte(lease.Annotations[offerAnnotation])); err == nil {
				s.Offers[peer] = offer
			}
		}
	}
	return s
}

func same(a, b *coordinationv1.Lease) bool {
	return a == b || a != nil && b != nil && a.UID == b.UID && a.ResourceVersion == b.ResourceVersion
}

// SameAs reports whether two were read from the same versions of the Leases.
func (s Stored) SameAs(other Stored) bool {
	return same(s.portsLease, other.portsLease) && maps.EqualFunc(s.offerLeases, other.offerLeases, same)
}

func portsName(gateway string) string { return gateway + "-import-ports" }

// offerName has a hash, because not every user's name can be part of an object's.
func offerName(gateway, peer string) string {
	sum := sha256.Sum256([]byte(peer))
	return fmt.Sprintf("%s-offer-%x", gateway, sum[:8])
}

// WriterOf returns the replica that stored a peer's offer, or "".
func (s Stored) WriterOf(peer string) string {
	if lease := s.offerLeases[peer]; lease != nil {
		return ptr.Deref(lease.Spec.HolderIdentity, "")
	}
	return ""
}

// A Store follows and writes the Leases of one gateway. A write fails if the Lease has changed since it was read.
type Store struct {
	gateway types.NamespacedName
	leases  typedcoordinationv1.LeaseInterface
	cache   *listwatch.Cache[*coordinationv1.Lease]
	changed func()
}

// NewStore returns a Store that calls changed whenever the result of Read may have changed. changed must not block.
func NewStore(client typedcoordinationv1.LeasesGetter, gateway types.NamespacedName, log logr.Logger, changed func()) *Store {
	leases := client.Leases(gateway.Namespace)
	return &Store{gateway, leases, listwatch.NewCache[*coordinationv1.Lease]("leases", leases, Selector(gateway.Name), log, changed), changed}
}

// Run follows the Leases until ctx ends.
func (s *Store) Run(ctx context.Context) { s.cache.Run(ctx) }

// Read returns what was seen last. The error says why that may be out of date.
func (s *Store) Read(earlier Stored) (Stored, error) {
	objects, err := s.cache.Objects()
	leases := make([]*coordinationv1.Lease, 0, len(objects))
	for _, lease := range objects {
		leases = append(leases, lease)
	}
	return Decode(s.gateway.Name, leases, earlier), err
}

// WriteOffer replaces a peer's offer.
func (s *Store) WriteOffer(ctx context.Context, read Stored, peer string, offer service.Offer, writer string) error {
	return s.write(ctx, offerName(s.gateway.Name, peer), read.offerLeases[peer], func(lease *coordinationv1.Lease) {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, peerAnnotation, peer)
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, offerAnnotation, string(offer.Encode()))
		lease.Spec.HolderIdentity = &writer
	})
}

// WritePorts replaces the Ledger.
func (s *Store) WritePorts(ctx context.Context, read Stored, ports imports.Ledger) error {
	return s.write(ctx, portsName(s.gateway.Name), read.portsLease, func(lease *coordinationv1.Lease) {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, portsAnnotation, ports.Encode())
	})
}

func (s *Store) write(ctx context.Context, name string, have *coordinationv1.Lease, set func(*coordinationv1.Lease)) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	edit := func(lease *coordinationv1.Lease, _ bool) error {
		metav1.SetMetaDataLabel(&lease.ObjectMeta, label, s.gateway.Name)
		set(lease)
		return nil
	}
	exists := have != nil
	if !exists {
		have = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	stored, verb, err := apply.UpsertKnown(ctx, s.leases, have, exists, edit)
	if err != nil {
		return listwatch.Explain(verb, "the Lease "+name, err)
	}
	s.cache.Wrote(stored.DeepCopy())
	s.changed()
	return nil
}

// DeleteOffers deletes those of the peers that are not wanted.
func (s *Store) DeleteOffers(ctx context.Context, read Stored, wanted map[string]bool) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for peer, lease := range read.offerLeases {
		if wanted[peer] {
			continue
		}
		unchanged := &metav1.Preconditions{ResourceVersion: &lease.ResourceVersion}
		err := s.leases.Delete(ctx, lease.Name, metav1.DeleteOptions{Preconditions: unchanged})
		if err != nil && !apierrors.IsNotFound(err) {
			return listwatch.Explain("delete", "the Lease "+lease.Name, err)
		}
		s.cache.Deleted(lease)
		s.changed()
	}
	return nil
}
