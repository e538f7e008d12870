package routing

import (
	"maps"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/postern-dev/postern/internal/gatewayapi/haproxy"
)

// A memo lets the next translation skip what has not changed. With thousands of routes, even visiting each object takes longer than
// a watch event takes to arrive.
type memo struct {
	input    Input
	gateways map[string]*gateway
	slices   Objects[[]*discoveryv1.EndpointSlice] // by Service

	httpRoutes, tcpRoutes []*route // oldest first
	// readers counts the routes that refer to each Service, and users counts the routes that use each backend.
	readers map[types.NamespacedName]int
	users   map[haproxy.BackendID]int
}

// copyOf never returns nil.
func copyOf[K comparable, V any](m map[K]V) map[K]V {
	if m == nil {
		return map[K]V{}
	}
	return maps.Clone(m)
}

// reusePrevious starts from the previous translation's routes, and finds what has changed since. Call it after reading the Gateways.
func (t *translator) reusePrevious() {
	was, now := &t.Previous.memo, &t.out.memo
	*now = memo{input: t.Input, gateways: t.gateways, slices: copyOf(was.slices), readers: copyOf(was.readers), users: copyOf(was.users)}
	now.input.Previous = nil // or earlier translations would never be garbage collected
	t.out.Model.Backends = copyOf(t.Previous.Model.Backends)
	t.out.HTTPRoutes, t.out.TCPRoutes = copyOf(t.Previous.HTTPRoutes), copyOf(t.Previous.TCPRoutes)
	t.sameParents = maps.Equal(t.Grants, was.input.Grants) && maps.Equal(t.Namespaces, was.input.Namespaces) &&
		maps.EqualFunc(t.gateways, was.gateways, sameSpec)

	t.changed = map[types.NamespacedName]bool{}
	removed, added := difference(was.input.Services, t.Services, nil)
	for _, service := range slices.Concat(removed, added) {
		t.changed[nameOf(service)] = true
	}
	removedSlices, addedSlices := difference(was.input.Slices, t.Slices, nil)
	for _, slice := range removedSlices {
		service := ServiceOf(slice)
		t.changed[service] = true
		now.slices[service] = slices.DeleteFunc(slices.Clone(now.slices[service]), func(other *discoveryv1.EndpointSlice) bool {
			return other == slice
		})
		if len(now.slices[service]) == 0 {
			delete(now.slices, service)
		}
	}
	for _, slice := range addedSlices {
		service := ServiceOf(slice)
		t.changed[service], now.slices[service] = true, append(slices.Clip(now.slices[service]), slice)
	}
}

// difference compares pointers, because objects are never modified in place. An edited object is in both lists, unless the optional
// alike reports that the edit is irrelevant.
func difference[O comparable](was, now Objects[O], alike func(a, b O) bool) (removed, added []O) {
	kept := 0
	for name, object := range now {
		old, existed := was[name]
		if existed {
			kept++
		}
		if !existed || old != object && (alike == nil || !alike(old, object)) {
			added = append(added, object)
			if existed {
				removed = append(removed, old)
			}
		}
	}
	if kept < len(was) {
		for name, old := range was {
			if _, exists := now[name]; !exists {
				removed = append(removed, old)
			}
		}
	}
	return removed, added
}

func sameSpec[O metav1.Object](a, b O) bool {
	return a.GetUID() == b.GetUID() && a.GetGeneration() == b.GetGeneration() && a.GetDeletionTimestamp().Equal(b.GetDeletionTimestamp())
}

type routeObject interface {
	comparable
	metav1.Object
}

// refresh updates the routes of one kind. It reads only those that a change affects.
func refresh[O routeObject](t *translator, routes []*route, was, now Objects[O], read func(O) *route) []*route {
	routes = slices.Clone(routes)
	find := func(object O) (int, bool) {
		return slices.BinarySearchFunc(routes, object, func(r *route, object O) int { return byAge(r, object) })
	}
	removed, added := difference(was, now, sameSpec)
	for _, object := range removed {
		if i, found := find(object); found {
			t.release(routes[i])
			routes = slices.Delete(routes, i, i+1)
		}
	}
	for i, r := range routes {
		if !t.sameParents || slices.ContainsFunc(r.services, func(name types.NamespacedName) bool { return t.changed[name] }) {
			t.release(r)
			routes[i] = t.hold(read(now[nameOf(r)]))
		}
	}
	for _, object := range oldestFirst(slices.Values(added)) {
		i, _ := find(object)
		routes = slices.Insert(routes, i, t.hold(read(object)))
	}
	return routes
}

func (t *translator) statusesOf(kind gatewayv1.Kind) Objects[[]gatewayv1.RouteParentStatus] {
	if kind == tcpRoute {
		return t.out.TCPRoutes
	}
	return t.out.HTTPRoutes
}

// hold adds a route's statuses and backends to the Output.
func (t *translator) hold(r *route) *route {
	if r.statuses != nil {
		t.statusesOf(r.kind)[nameOf(r)] = r.statuses
	}
	for _, name := range r.services {
		t.out.memo.readers[name]++
	}
	for _, b := range r.backends {
		t.out.memo.users[b.id]++
		t.out.Model.Backends[b.id] = b.Backend
	}
	return r
}

// release undoes hold.
func (t *translator) release(r *route) {
	readers, users := t.out.memo.readers, t.out.memo.users
	delete(t.statusesOf(r.kind), nameOf(r))
	for _, name := range r.services {
		readers[name]--
		if readers[name] == 0 {
			delete(readers, name)
		}
	}
	for _, b := range r.backends {
		users[b.id]--
		if users[b.id] == 0 {
			delete(users, b.id)
			delete(t.out.Model.Backends, b.id)
		}
	}
}
