package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/kube/ownservice"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
)

// takeScope prefers a replica that knows Services, so that answers do not alternate during an upgrade.
func (s *Snapshot) takeScope() {
	var knowing []Replica
	for _, r := range s.Replicas {
		if r.Settings.Services.Domain != "" {
			knowing = append(knowing, r)
		} else if r.Version != 0 {
			s.Inventory.FirstRelease = append(s.Inventory.FirstRelease, r.Pod)
		}
	}
	latest := newest(knowing)
	s.Settings.Services, s.Inventory.Unreadable = latest.Settings.Services, latest.Unreadable
	s.ScopeAssumed = knowing == nil && s.Inventory.FirstRelease == nil
	if s.ScopeAssumed {
		s.Settings.Services = catalog.PodScope(s.Gateway.Namespace, "", nil)
	}
}

// Catalog parses the ConfigMaps, and adds what is known of the replicas and the Services.
func (s *Snapshot) Catalog() *catalog.Catalog {
	c := catalog.FromConfigMaps(s.ConfigMaps, s.Settings)
	c.SetInventory(s.Inventory)
	for _, r := range s.Replicas {
		c.Table.Replicas = append(c.Table.Replicas, r.IPs...)
	}
	return c
}

// ReadServices lists the Services and EndpointSlices of the followed namespaces and of some others, as far as the caller's rights go.
// The Inventory records what was listed. It returns an error only for another cause than a lack of rights, and the Inventory is
// usable then too. It includes ReadOffers.
func (s *Snapshot) ReadServices(ctx context.Context, others []string) error {
	// A slow list must not hold up a revocation for long.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	scope := s.Settings.Services
	namespaces := slices.Concat(scope.Required, others)
	if scope.Own != "" {
		namespaces = append(namespaces, scope.Own)
	}
	slices.Sort(namespaces)
	namespaces = slices.Compact(namespaces)

	inventory, client := &s.Inventory, s.Gateway.Clientset
	var group errgroup.Group
	group.Go(func() (err error) {
		inventory.ServicesListed, err = listEach(namespaces, catalog.ServicesResource, func(namespace string) error {
			list, err := client.CoreV1().Services(namespace).List(ctx, metav1.ListOptions{})
			if err == nil {
				s.addServices(list.Items)
			}
			return err
		})
		return err
	})
	group.Go(func() (err error) {
		inventory.SlicesListed, err = listEach(namespaces, catalog.SlicesResource, func(namespace string) error {
			list, err := client.DiscoveryV1().EndpointSlices(namespace).List(ctx, metav1.ListOptions{})
			if err == nil {
				s.addSlices(list.Items)
			}
			return err
		})
		return err
	})
	group.Go(func() error { return s.ReadOffers(ctx) })
	return group.Wait()
}

func (s *Snapshot) addServices(objects []corev1.Service) {
	for i := range objects {
		object := &objects[i]
		s.Inventory.AddService(object)
		if object.Namespace == s.Settings.Services.Own && object.Name == s.Gateway.ServiceName {
			s.Inventory.OwnService = ownservice.Addresses(object, nil)
		}
	}
}

func (s *Snapshot) addSlices(objects []discoveryv1.EndpointSlice) {
	for i := range objects {
		s.Inventory.AddSlice(&objects[i])
	}
}

// listEach returns the namespaces that it could list. They are sorted, so service.AnyNamespace is tried first.
func listEach(namespaces []string, resource string, list func(namespace string) error) (listed catalog.Namespaces, failure error) {
	for _, namespace := range namespaces {
		if listed.Has(namespace) {
			continue
		}
		requested := namespace
		if namespace == service.AnyNamespace {
			requested = metav1.NamespaceAll
		}
		if err := list(requested); err == nil {
			listed = append(listed, namespace)
		} else if !apierrors.IsForbidden(err) {
			failure = cmp.Or(failure, listwatch.Explain("list", resource+" in namespace "+namespace, err))
		}
	}
	return listed, failure
}

// A NamespaceState says how well the replicas know the Services of a followed namespace.
type NamespaceState string

// The states. ByNameOnly is Unreadable for the gateway's own namespace, which it follows only if it has the rights.
const (
	Followed   NamespaceState = "Followed"
	ByNameOnly NamespaceState = "ByNameOnly"
	Stale      NamespaceState = "Stale"
	Unreadable NamespaceState = "Unreadable"
)

// A NamespaceStatus is the status of a followed namespace, or of all if its Namespace is service.AnyNamespace.
type NamespaceStatus struct {
	Namespace string         `json:"namespace"`
	State     NamespaceState `json:"state"`
	// Problems need an operator's attention, and Notes do not.
	Problems []string `json:"problems,omitempty"`
	Notes    []string `json:"notes,omitempty"`
}

// Namespaces returns the status of each namespace that a replica follows, sorted.
func (s *Snapshot) Namespaces() []NamespaceStatus {
	var followed []string
	for _, r := range s.Replicas {
		followed = append(followed, r.Settings.Services.Followed()...)
	}
	slices.Sort(followed)
	all := []NamespaceStatus{}
	for _, namespace := range slices.Compact(followed) {
		status := NamespaceStatus{Namespace: namespace, State: Followed}
		for _, r := range s.Replicas {
			status.add(r)
		}
		all = append(all, status)
	}
	return all
}

func (n *NamespaceStatus) add(r Replica) {
	worsen := func(state NamespaceState) {
		order := []NamespaceState{Followed, ByNameOnly, Stale, Unreadable}
		n.State = order[max(slices.Index(order, n.State), slices.Index(order, state))]
	}
	scope := r.Settings.Services
	if r.Version != 0 && !scope.Follows(n.Namespace) {
		n.Notes = append(n.Notes, fmt.Sprintf("replica %s does not follow it", r.Pod))
	}
	for _, resource := range []string{catalog.ServicesResource, catalog.SlicesResource} {
		i := slices.IndexFunc(r.Unreadable, func(u service.Unreadable) bool { return u.Namespace == n.Namespace && u.Resource == resource })
		broken := r.BrokenWatches[configmap.Kind(resource+"/"+n.Namespace)]
		switch {
		case i >= 0 && slices.Contains(scope.Required, n.Namespace):
			worsen(Unreadable)
			n.Problems = append(n.Problems, fmt.Sprintf("replica %s cannot read %s: %s", r.Pod, resource, r.Unreadable[i].Cause))
		case i >= 0:
			worsen(ByNameOnly)
			n.Notes = append(n.Notes, fmt.Sprintf("replica %s cannot read %s: %s", r.Pod, resource, r.Unreadable[i].Cause))
		case broken != "":
			worsen(Stale)
			n.Problems = append(n.Problems, fmt.Sprintf("replica %s has a broken watch of %s: %s", r.Pod, resource, broken))
		}
	}
}
