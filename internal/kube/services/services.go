// Package services follows the Services and EndpointSlices of some namespaces, and keeps them in the access table. It must not import
// the controllers or the data plane.
package services

import (
	"context"
	"sync"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/service"
)

// A Follower feeds a State with the Services of the namespaces that its Scope follows.
type Follower struct {
	runs []func(context.Context)
}

// New returns a Follower, and makes the State wait for it. The State's Scope must be set.
func New(state *enforce.State, clientset kubernetes.Interface, log logr.Logger) *Follower {
	f := &Follower{}
	for _, followed := range state.Table().Scope().Followed() {
		namespace := followed
		if followed == service.AnyNamespace {
			namespace = metav1.NamespaceAll
		}

		services := newInput(state, "services", followed, log, (*access.Table).SetService)
		services.kind = "Service"
		serviceWatcher := listwatch.Watcher[*corev1.Service, *corev1.ServiceList, object[service.Service]]{
			Resource: services.resource, Client: clientset.CoreV1().Services(namespace), Selector: labels.Everything(), NeedsWatch: true,
			Convert: converter(catalog.ServiceOf), Relist: services.feed.Relist, Log: services.log,
		}

		// Endpoints may change faster than their streams can be decided again, so each batch waits for the one before it.
		endpoints := newInput(state, "endpointslices", followed, log, (*access.Table).SetSlice)
		endpoints.kind, endpoints.serial = "EndpointSlice", true
		sliceWatcher := listwatch.Watcher[*discoveryv1.EndpointSlice, *discoveryv1.EndpointSliceList, object[service.Slice]]{
			Resource: endpoints.resource, Client: clientset.DiscoveryV1().EndpointSlices(namespace), Selector: labels.Everything(), NeedsWatch: true,
			Convert: converter(catalog.SliceOf), Relist: endpoints.feed.Relist, Log: endpoints.log,
		}

		f.runs = append(f.runs,
			services.run, func(ctx context.Context) { serviceWatcher.Run(ctx, services) },
			endpoints.run, func(ctx context.Context) { sliceWatcher.Run(ctx, endpoints) })
	}
	return f
}

// Run follows the API server until ctx ends.
func (f *Follower) Run(ctx context.Context) {
	var wg sync.WaitGroup
	for _, run := range f.runs {
		wg.Go(func() { run(ctx) })
	}
	wg.Wait()
}

// An object is what is kept of a Service or an EndpointSlice. A nil value stands for one that the table does not need.
type object[V any] struct {
	name  service.Name
	value *V
}

func converter[O metav1.Object, V any](convert func(O) *V) func(O) object[V] {
	return func(o O) object[V] {
		return object[V]{service.Name{Namespace: o.GetNamespace(), Name: o.GetName()}, convert(o)}
	}
}
