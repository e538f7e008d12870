package gatewayapi

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/gatewayapi/routing"
	"github.com/postern-dev/postern/internal/kube/apply"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/retry"
	"github.com/postern-dev/postern/reload"
)

// A writer updates Services and statuses to match the last translation. It has its own goroutine, so that no write delays a route.
type writer struct {
	*Controller
	loop     *reload.Loop
	services *apply.Owned[*corev1.Service]
	logLimit retry.LogLimiter
}

// jobName keeps objects of different kinds apart.
func jobName(kind string, object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: kind + "/" + object.GetName()}
}

func newWriter(c *Controller) *writer {
	w := &writer{Controller: c, loop: reload.NewLoop()}
	services := apply.Type[*corev1.Service]{Kind: "Service", Resource: "services", Overlay: overlayService}
	w.services = apply.Own(services, c.conf.Clientset.CoreV1().Services, discovery.Labels(c.conf.Own),
		[]string{c.conf.Own.Namespace}, c.conf.Log, w.loop.Kick)
	return w
}

// overlayService keeps the node ports that Kubernetes chose.
func overlayService(service, want *corev1.Service) {
	ports := slices.Clone(want.Spec.Ports)
	for i := range ports {
		for _, have := range service.Spec.Ports {
			if have.Port == ports[i].Port && want.Spec.Type != corev1.ServiceTypeClusterIP {
				ports[i].NodePort = have.NodePort
			}
		}
	}
	service.Spec.Type, service.Spec.Selector, service.Spec.Ports = want.Spec.Type, want.Spec.Selector, ports
}

func (w *writer) run(ctx context.Context, wg *sync.WaitGroup) {
	// Each pass examines every object. The pause lets a burst of changes share one pass, and leaves CPU time for the requests that
	// follow a new route.
	const pause, repairPeriod = 50 * time.Millisecond, 5 * time.Second
	queue := apply.StartQueue(ctx, wg.Go, w.loop.Kick, w.leading.Load)
	w.services.Start(ctx, wg.Go)
	w.loop.RunEvery(ctx, repairPeriod, func() {
		retry.Sleep(ctx, pause)
		for name, err := range queue.Plan(ctx, w.plan) {
			if w.logLimit.Allow(err) {
				w.conf.Log.Error(err, "cannot write, and will keep trying", "object", name.String())
			}
		}
	})
}

func (w *writer) plan() apply.Jobs {
	t, todo := w.last.Load(), apply.Jobs{}
	if t != nil && w.leading.Load() {
		w.planServices(todo, t.Services)
		w.planStatuses(todo, t)
	}
	return todo
}

func (w *writer) planServices(todo apply.Jobs, wanted []*corev1.Service) {
	have := w.services.View()
	if have.Err(w.conf.Own.Namespace) != nil {
		return
	}
	for _, service := range have.Objects {
		todo[jobName("Service", service)] = func(ctx context.Context, _ bool) error { return w.services.Delete(ctx, service) }
	}
	for _, want := range wanted {
		delete(todo, jobName("Service", want))
		if !w.services.UpToDate(have, want) {
			todo[jobName("Service", want)] = w.services.EnsureJob(have, want)
		}
	}
}

type statusClient[O any] interface {
	UpdateStatus(context.Context, O, metav1.UpdateOptions) (O, error)
}

// planStatus adds a job for each object for which update returns a changed copy.
func planStatus[O listwatch.Object, C statusClient[O]](
	todo apply.Jobs, kind string, cache *listwatch.Cache[O], client func(namespace string) C, update func(O) (O, bool),
) {
	objects, err := cache.Objects()
	if err != nil {
		return
	}
	for _, object := range objects {
		if updated, changed := update(object); changed {
			todo[jobName(kind, object)] = func(ctx context.Context, _ bool) error {
				written, err := client(object.GetNamespace()).UpdateStatus(ctx, updated, metav1.UpdateOptions{})
				if err == nil {
					cache.Wrote(written)
				} else if apierrors.IsNotFound(err) {
					return nil
				}
				return err
			}
		}
	}
}

func (w *writer) planStatuses(todo apply.Jobs, t *translation) {
	api, s := w.conf.Gateways, w.sources
	planStatus(todo, "GatewayClass", s.classes, func(string) statusClient[*gatewayv1.GatewayClass] { return api.GatewayClasses() },
		func(class *gatewayv1.GatewayClass) (*gatewayv1.GatewayClass, bool) {
			want, ours := t.Classes[listwatch.NameOf(class)]
			updated := class.DeepCopy()
			updated.Status = gatewayv1.GatewayClassStatus{
				Conditions: merged(class.Status.Conditions, want.Conditions), SupportedFeatures: want.SupportedFeatures,
			}
			return updated, ours && !equality.Semantic.DeepEqual(class.Status, updated.Status)
		})
	planStatus(todo, "Gateway", s.gateways, api.Gateways, func(gateway *gatewayv1.Gateway) (*gatewayv1.Gateway, bool) {
		want, ours := t.Gateways[listwatch.NameOf(gateway)]
		updated := gateway.DeepCopy()
		updated.Status = gatewayStatus(gateway.Status, *want.DeepCopy(), t.err)
		return updated, ours && !equality.Semantic.DeepEqual(gateway.Status, updated.Status)
	})
	planStatus(todo, "HTTPRoute", s.httpRoutes, api.HTTPRoutes,
		routeUpdate(w, t.HTTPRoutes, func(route *gatewayv1.HTTPRoute) *gatewayv1.RouteStatus { return &route.Status.RouteStatus }))
	planStatus(todo, "TCPRoute", s.tcpRoutes, api.TCPRoutes,
		routeUpdate(w, t.TCPRoutes, func(route *gatewayv1.TCPRoute) *gatewayv1.RouteStatus { return &route.Status.RouteStatus }))
}

type parentStatuses = []gatewayv1.RouteParentStatus

// routeUpdate returns planStatus's update function for one kind of route. It copies only the routes whose status changes.
func routeUpdate[O listwatch.Object](
	w *writer, all routing.Objects[parentStatuses], status func(O) *gatewayv1.RouteStatus,
) func(O) (O, bool) {
	return func(route O) (O, bool) {
		parents, changed := w.parents(route.GetNamespace(), status(route).Parents, all[listwatch.NameOf(route)])
		if changed {
			route = route.DeepCopyObject().(O)
			status(route).Parents = parents
		}
		return route, changed
	}
}

// merged keeps the transition time of each condition whose status is unchanged. It also keeps other controllers' conditions, whose
// types have a prefix.
func merged(have, want []metav1.Condition) []metav1.Condition {
	conditions := slices.DeleteFunc(slices.Clone(have), func(c metav1.Condition) bool {
		return !strings.Contains(c.Type, "/") && meta.FindStatusCondition(want, c.Type) == nil
	})
	for _, condition := range want {
		meta.SetStatusCondition(&conditions, condition)
	}
	return conditions
}

// gatewayStatus reports Programmed only if HAProxy really serves the translation.
func gatewayStatus(have, want gatewayv1.GatewayStatus, notServed error) gatewayv1.GatewayStatus {
	update := func(have, want []metav1.Condition) []metav1.Condition {
		if programmed := meta.FindStatusCondition(want, string(gatewayv1.GatewayConditionProgrammed)); notServed != nil && programmed != nil {
			programmed.Status, programmed.Reason = metav1.ConditionFalse, string(gatewayv1.GatewayReasonPending)
			programmed.Message = notServed.Error()
		}
		return merged(have, want)
	}
	want.Conditions = update(have.Conditions, want.Conditions)
	for i, listener := range want.Listeners {
		var before []metav1.Condition
		if j := slices.IndexFunc(have.Listeners, func(l gatewayv1.ListenerStatus) bool { return l.Name == listener.Name }); j >= 0 {
			before = have.Listeners[j].Conditions
		}
		want.Listeners[i].Conditions = update(before, listener.Conditions)
	}
	return want
}

// parents returns a route's updated parent statuses. It keeps those of other controllers, and of a postern in another namespace.
func (w *writer) parents(routeNamespace string, have, wanted parentStatuses) (_ parentStatuses, changed bool) {
	wanted = slices.Clone(wanted)
	parents := parentStatuses{}
	for _, parent := range have {
		if parent.ControllerName == w.conf.ControllerName && routing.InNamespace(w.conf.Own.Namespace, parent.ParentRef, routeNamespace) {
			i := slices.IndexFunc(wanted, func(want gatewayv1.RouteParentStatus) bool {
				return reflect.DeepEqual(want.ParentRef, parent.ParentRef)
			})
			if i < 0 {
				changed = true
				continue
			}
			conditions := merged(parent.Conditions, wanted[i].Conditions)
			changed = changed || !slices.Equal(conditions, parent.Conditions)
			parent.Conditions, wanted = conditions, slices.Delete(wanted, i, i+1)
		}
		parents = append(parents, parent)
	}
	for _, parent := range wanted {
		parent.Conditions = merged(nil, parent.Conditions)
		parents, changed = append(parents, parent), true
	}
	return parents, changed
}
