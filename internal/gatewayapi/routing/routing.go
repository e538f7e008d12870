// Package routing translates Gateway API objects, in one pure step, into HAProxy's model, the Services in front of HAProxy, and
// every status. It must not import a Kubernetes client.
package routing

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/postern-dev/postern/internal/gatewayapi/haproxy"
)

// Objects are those of one kind, by namespace and name.
type Objects[O any] = map[types.NamespacedName]O

// Input is all that a translation depends on. The Output keeps its maps, so they must not change.
type Input struct {
	ControllerName gatewayv1.GatewayController
	// Own is the Service that selects the pods which run HAProxy. Only Gateways in its
	// namespace are served.
	Own types.NamespacedName

	Classes    Objects[*gatewayv1.GatewayClass]
	Gateways   Objects[*gatewayv1.Gateway]
	HTTPRoutes Objects[*gatewayv1.HTTPRoute]
	TCPRoutes  Objects[*gatewayv1.TCPRoute]
	Grants     Objects[*gatewayv1.ReferenceGrant]
	Namespaces Objects[*corev1.Namespace]
	Services   Objects[*corev1.Service]
	Slices     Objects[*discoveryv1.EndpointSlice]
	ConfigMaps Objects[*corev1.ConfigMap]
	Secrets    Objects[*corev1.Secret]

	// Refusals has HAProxy's reason for each of Output.Certificates that it cannot load.
	Refusals map[string]string

	// Previous, if set, provides the last valid parameters of each class, and results that can be reused.
	Previous *Output
}

// Output is a translation. Its conditions have no transition times.
type Output struct {
	Model    haproxy.Model
	Services []*corev1.Service

	Classes    Objects[gatewayv1.GatewayClassStatus]
	Gateways   Objects[gatewayv1.GatewayStatus]
	HTTPRoutes Objects[[]gatewayv1.RouteParentStatus]
	TCPRoutes  Objects[[]gatewayv1.RouteParentStatus]

	// SecretNamespaces are those whose Secrets listeners may use.
	SecretNamespaces map[string]bool

	parameters   map[string]parameters // by class
	certificates map[*corev1.Secret]certificate
	memo         memo
}

// Reads reports whether a change of a Service, or of its endpoints, could change the translation.
func (o *Output) Reads(service types.NamespacedName) bool {
	own := o.memo.input.Own
	return o.memo.readers[service] > 0 || service == own ||
		service.Namespace == own.Namespace && strings.HasPrefix(service.Name, servicePrefix)
}

// Certificates returns the PEM of each readable certificate that a listener refers to.
func (o *Output) Certificates() (pems []string) {
	for _, c := range o.certificates {
		if c.err == nil {
			pems = append(pems, c.pem)
		}
	}
	return pems
}

type translator struct {
	Input
	out      *Output
	gateways map[string]*gateway
	grants   map[string][]*gatewayv1.ReferenceGrant // by namespace
	// ports are the target ports that are in use, and served are those that this translation has assigned so far.
	ports, served map[int32]bool
	// sameParents is set if grants, namespaces and our Gateways are unchanged since the previous translation. changed has the
	// Services that changed, or whose EndpointSlices did.
	sameParents bool
	changed     map[types.NamespacedName]bool
}

// Translate gives the same Output for the same Input.
func Translate(in Input) *Output {
	in.Previous = cmp.Or(in.Previous, &Output{})
	t := translator{
		Input: in, gateways: map[string]*gateway{}, grants: map[string][]*gatewayv1.ReferenceGrant{},
		ports: map[int32]bool{}, served: map[int32]bool{},
		out: &Output{
			Classes: Objects[gatewayv1.GatewayClassStatus]{}, Gateways: Objects[gatewayv1.GatewayStatus]{}, SecretNamespaces: map[string]bool{},
			parameters: map[string]parameters{}, certificates: map[*corev1.Secret]certificate{},
		},
	}
	t.index()
	for _, class := range in.Classes {
		t.readClass(class)
	}
	gateways := oldestFirst(maps.Values(in.Gateways))
	for _, object := range gateways {
		t.readGateway(object)
	}
	t.reusePrevious()
	was, now := &in.Previous.memo, &t.out.memo
	now.httpRoutes = refresh(&t, was.httpRoutes, was.input.HTTPRoutes, in.HTTPRoutes, t.readHTTPRoute)
	now.tcpRoutes = refresh(&t, was.tcpRoutes, was.input.TCPRoutes, in.TCPRoutes, t.readTCPRoute)
	for _, r := range slices.Concat(now.httpRoutes, now.tcpRoutes) {
		t.attach(r)
	}
	for _, object := range gateways {
		if g := t.gateways[object.Name]; g != nil && g.Gateway == object {
			t.serve(g)
		}
	}
	slices.SortFunc(t.out.Model.Frontends, func(a, b haproxy.Frontend) int { return cmp.Compare(a.Port, b.Port) })
	return t.out
}

func (t *translator) index() {
	for _, grant := range t.Grants {
		t.grants[grant.Namespace] = append(t.grants[grant.Namespace], grant)
	}
	for name, service := range t.Services {
		if strings.HasPrefix(name.Name, servicePrefix) && t.owns(service) {
			for _, port := range service.Spec.Ports {
				t.ports[port.TargetPort.IntVal] = true
			}
		}
	}
}

// ServiceOf returns the Service that a slice belongs to.
func ServiceOf(slice *discoveryv1.EndpointSlice) types.NamespacedName {
	return types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// byAge is the order in which the API settles conflicts.
func byAge(a, b metav1.Object) int {
	return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time),
		strings.Compare(a.GetNamespace(), b.GetNamespace()), strings.Compare(a.GetName(), b.GetName()))
}

// oldestFirst leaves out what is being deleted.
func oldestFirst[O metav1.Object](objects iter.Seq[O]) []O {
	sorted := slices.SortedFunc(objects, func(a, b O) int { return byAge(a, b) })
	return slices.DeleteFunc(sorted, func(object O) bool { return object.GetDeletionTimestamp() != nil })
}

// A problem is the reason and message of a false condition.
type problem struct{ reason, message string }

func problemf[R ~string](reason R, format string, args ...any) *problem {
	return &problem{string(reason), fmt.Sprintf(format, args...)}
}

// condition returns a true condition whose reason is its type, or a false one if there is a problem.
func condition[T ~string](conditionType T, about metav1.Object, f *problem) metav1.Condition {
	c := metav1.Condition{
		Type: string(conditionType), Status: metav1.ConditionTrue, Reason: string(conditionType), ObservedGeneration: about.GetGeneration(),
	}
	if f != nil {
		c.Status, c.Reason, c.Message = metav1.ConditionFalse, f.reason, f.message
	}
	return c
}

func valueOr[T any](pointer *T, fallback T) T {
	if pointer == nil {
		return fallback
	}
	return *pointer
}

// permits reports whether an object may refer to a core object.
func (t *translator) permits(fromKind gatewayv1.Kind, fromNamespace string, toKind gatewayv1.Kind, to types.NamespacedName) bool {
	from := gatewayv1.ReferenceGrantFrom{Group: gatewayv1.GroupName, Kind: fromKind, Namespace: gatewayv1.Namespace(fromNamespace)}
	name := gatewayv1.ObjectName(to.Name)
	return fromNamespace == to.Namespace || slices.ContainsFunc(t.grants[to.Namespace], func(grant *gatewayv1.ReferenceGrant) bool {
		return slices.Contains(grant.Spec.From, from) && slices.ContainsFunc(grant.Spec.To, func(granted gatewayv1.ReferenceGrantTo) bool {
			return granted.Group == "" && granted.Kind == toKind && valueOr(granted.Name, name) == name
		})
	})
}
