// Package services follows the Services and EndpointSlices of some namespaces, and keeps them in the access table. It must not import
// the controllers or the data plane.
package services

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/feed"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/service"
)

// endpointGap bounds how often changes of endpoints are applied. Each batch copies parts of the table.
const endpointGap = 50 * time.Millisecond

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

		services := newInput(state, "services", followed, log, feed.InputConfig[service.Name, service.Service]{
			Set: (*access.Table).SetService, Cause: func(name service.Name) string { return "Service " + name.String() },
		})
		serviceWatcher := listwatch.Watcher[*corev1.Service, *corev1.ServiceList, feed.Object[service.Name, service.Service]]{
			Resource: "services", Client: clientset.CoreV1().Services(namespace), Selector: labels.Everything(), NeedsWatch: true,
			Convert: converter(catalog.ServiceOf), Relist: services.Relist(), Log: log,
		}

		endpoints := newInput(state, "endpointslices", followed, log, feed.InputConfig[service.Name, service.Slice]{
			Set: (*access.Table).SetSlice, Cause: func(name service.Name) string { return "EndpointSlice " + name.String() }, Gap: endpointGap,
		})
		sliceWatcher := listwatch.Watcher[*discoveryv1.EndpointSlice, *discoveryv1.EndpointSliceList, feed.Object[service.Name, service.Slice]]{
			Resource: "endpointslices", Client: clientset.DiscoveryV1().EndpointSlices(namespace), Selector: labels.Everything(), NeedsWatch: true,
			Convert: converter(catalog.SliceOf), Relist: endpoints.Relist(), Log: log,
		}

		f.runs = append(f.runs,
			services.Run, func(ctx context.Context) { serviceWatcher.Run(ctx, services) },
			endpoints.Run, func(ctx context.Context) { sliceWatcher.Run(ctx, endpoints) })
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

// newInput completes the configuration of the input for one resource in one namespace, or in all.
func newInput[V any](state *enforce.State, resource, namespace string, log logr.Logger, conf feed.InputConfig[service.Name, V],
) *feed.Input[service.Name, V] {
	conf.Name, conf.State, conf.Log = resource+"/"+namespace, state, log.WithValues("kind", resource, "namespace", namespace)
	conf.SetForbidden = func(table *access.Table, cause string, affected access.Affected) {
		table.SetUnreadable(service.Unreadable{Namespace: namespace, Resource: resource, Cause: cause}, affected)
	}
	conf.Forbidden = func(err error) {
		const message = "the namespace's Services are known by name only, for lack of rights (see manifests/service-rights)"
		if slices.Contains(state.Table().Scope().Required, namespace) {
			conf.Log.Error(err, message)
		} else { // the gateway's own namespace is followed only if it has the rights
			conf.Log.Info(message)
		}
	}
	return feed.NewInput(conf)
}

func converter[O metav1.Object, V any](convert func(O) *V) func(O) feed.Object[service.Name, V] {
	return func(o O) feed.Object[service.Name, V] {
		return feed.Object[service.Name, V]{Name: service.Name{Namespace: o.GetNamespace(), Name: o.GetName()}, Value: convert(o)}
	}
}
