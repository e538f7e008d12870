package routing

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/postern-dev/postern/internal/gatewayapi/haproxy"
)

// A route is what HTTPRoutes and TCPRoutes have in common, as it is being read.
type route struct {
	metav1.Object
	kind      gatewayv1.Kind
	parents   []gatewayv1.ParentReference
	hostnames []gatewayv1.Hostname

	matches  []*haproxy.Match
	tcp      *haproxy.Action
	backends []backend
	services []types.NamespacedName // that it refers to, whether or not they exist
	// unsupported rejects the whole route, and partly rejects some of its rules.
	unresolved, unsupported, partly *problem

	attachments []attachment
	statuses    []gatewayv1.RouteParentStatus // for each of our parents
}

// An attachment is a listener that accepts a route, with the host names that they have in common.
type attachment struct {
	gateway   string
	listener  int
	hostnames []string
}

// InNamespace reports whether a route's parent is a Gateway in a namespace.
func InNamespace(namespace string, parent gatewayv1.ParentReference, routeNamespace string) bool {
	return valueOr(parent.Group, gatewayv1.GroupName) == gatewayv1.GroupName && valueOr(parent.Kind, "Gateway") == "Gateway" &&
		string(valueOr(parent.Namespace, gatewayv1.Namespace(routeNamespace))) == namespace
}

func (t *translator) gatewayOf(r *route, parent gatewayv1.ParentReference) *gateway {
	if !InNamespace(t.Own.Namespace, parent, r.GetNamespace()) {
		return nil
	}
	return t.gateways[string(parent.Name)]
}

func (t *translator) concerns(r *route) bool {
	return slices.ContainsFunc(r.parents, func(parent gatewayv1.ParentReference) bool { return t.gatewayOf(r, parent) != nil })
}

// attach must be called for the oldest route first. A TCP listener uses its oldest route, because TCP has nothing to match on.
func (t *translator) attach(r *route) {
	for _, a := range r.attachments {
		g := t.gateways[a.gateway]
		l := g.listeners[a.listener]
		l.attached++
		l.tcp = cmp.Or(l.tcp, r.tcp)
		for _, name := range a.hostnames {
			l.matches[name] = append(l.matches[name], r.matches...)
		}
		for _, b := range r.backends {
			g.backends = append(g.backends, b.listed)
		}
	}
}

// readParents finds the route's attachments and statuses.
func (t *translator) readParents(r *route) {
	var attached []*listener
	for _, parent := range r.parents {
		g := t.gatewayOf(r, parent)
		if g == nil {
			continue
		}
		got, taken := 0, false // an index into refusals: how many checks the closest listener passed
		for i, l := range g.listeners {
			if valueOr(parent.SectionName, l.Name) != l.Name || valueOr(parent.Port, l.Port) != l.Port {
				continue
			}
			got = max(got, 1)
			if !t.admits(l, r.kind, r.GetNamespace()) {
				continue
			}
			hostnames := shared(l.hostname, r.hostnames)
			got = 2
			if hostnames == nil {
				continue
			}
			taken = true
			if r.unsupported == nil && !slices.Contains(attached, l) {
				attached, r.attachments = append(attached, l), append(r.attachments, attachment{g.Name, i, hostnames})
			}
		}
		r.statuses = append(r.statuses, t.parentStatus(r, parent, taken, got))
	}
	if attached == nil { // an unattached route must not use up HAProxy's pool
		r.backends = nil
	}
}

var refusals = [...]*problem{
	problemf(gatewayv1.RouteReasonNoMatchingParent, "the Gateway has no such listener"),
	problemf(gatewayv1.RouteReasonNotAllowedByListeners, "no listener allows this kind of route from this namespace"),
	problemf(gatewayv1.RouteReasonNoMatchingListenerHostname, "no listener has one of the route's hostnames"),
}

func (t *translator) parentStatus(r *route, parent gatewayv1.ParentReference, taken bool, got int) gatewayv1.RouteParentStatus {
	refusal := r.unsupported
	if !taken {
		refusal = refusals[got]
	}
	conditions := []metav1.Condition{
		condition(gatewayv1.RouteConditionAccepted, r, refusal), condition(gatewayv1.RouteConditionResolvedRefs, r, r.unresolved),
	}
	if refusal == nil && r.partly != nil {
		partly := condition(gatewayv1.RouteConditionPartiallyInvalid, r, r.partly)
		partly.Status, partly.Message = metav1.ConditionTrue, "Dropped Rule: "+partly.Message
		conditions = append(conditions, partly)
	}
	return gatewayv1.RouteParentStatus{ParentRef: parent, ControllerName: t.ControllerName, Conditions: conditions}
}

// shared returns the narrower of each pair of host names that overlap.
func shared(ofListener string, ofRoute []gatewayv1.Hostname) (names []string) {
	if len(ofRoute) == 0 {
		return []string{ofListener}
	}
	for _, hostname := range ofRoute {
		name := string(hostname)
		if haproxy.Covers(name, ofListener) {
			name = ofListener
		}
		if haproxy.Covers(ofListener, name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func (t *translator) readTCPRoute(object *gatewayv1.TCPRoute) *route {
	r := &route{Object: object, kind: tcpRoute, parents: object.Spec.ParentRefs, tcp: &haproxy.Action{}}
	if t.concerns(r) {
		for _, rule := range object.Spec.Rules {
			for _, ref := range rule.BackendRefs {
				r.tcp.Targets = append(r.tcp.Targets, t.target(r, ref, 0))
			}
		}
		t.readParents(r)
	}
	return r
}
