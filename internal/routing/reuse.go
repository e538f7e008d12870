package routing

import (
	"maps"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A memory lets the next translation pass over what has not changed. With thousands of
// routes, merely visiting their objects takes longer than a watch does.
type memory struct {
	input    Input
	gateways map[string]*gateway
	slices   Objects[[]*discoveryv1.EndpointSlice] // by Service
	routes   Objects[*route]                       // the HTTPRoutes
}

// recall finds out what has changed since the previous translation. Call it once the Gateways are read.
func (t *translator) recall() {
	was, now := &t.Previous.memory, &t.out.memory
	now.input = Input{Grants: maps.Clone(t.Grants), Namespaces: maps.Clone(t.Namespaces), Services: maps.Clone(t.Services), Slices: maps.Clone(t.Slices)}
	now.gateways, now.routes = t.gateways, make(Objects[*route], len(was.routes)+1)
	t.sameParents = maps.Equal(t.Grants, was.input.Grants) && maps.Equal(t.Namespaces, was.input.Namespaces) &&
		maps.EqualFunc(t.gateways, was.gateways, func(a, b *gateway) bool { return sameSpec(a, b) })

	t.changed = map[types.NamespacedName]bool{}
	gone, come := difference(was.input.Services, t.Services)
	for _, service := range slices.Concat(gone, come) {
		t.changed[nameOf(service)] = true
	}
	if now.slices = maps.Clone(was.slices); now.slices == nil {
		now.slices = Objects[[]*discoveryv1.EndpointSlice]{}
	}
	goneSlices, comeSlices := difference(was.input.Slices, t.Slices)
	for _, slice := range goneSlices {
		service := ServiceOf(slice)
		t.changed[service] = true
		now.slices[service] = slices.DeleteFunc(slices.Clone(now.slices[service]), func(other *discoveryv1.EndpointSlice) bool { return other == slice })
		if len(now.slices[service]) == 0 {
			delete(now.slices, service)
		}
	}
	for _, slice := range comeSlices {
		service := ServiceOf(slice)
		t.changed[service], now.slices[service] = true, append(slices.Clip(now.slices[service]), slice)
	}
}

// difference goes by address, as an object is never changed in place. An edited one is in both lists.
func difference[O comparable](was, now Objects[O]) (gone, come []O) {
	kept := 0
	for name, object := range now {
		old, existed := was[name]
		if existed {
			kept++
		}
		if old != object {
			if come = append(come, object); existed {
				gone = append(gone, old)
			}
		}
	}
	if kept < len(was) {
		for name, old := range was {
			if _, exists := now[name]; !exists {
				gone = append(gone, old)
			}
		}
	}
	return gone, come
}

func sameSpec(a, b metav1.Object) bool {
	return a == b || a.GetUID() == b.GetUID() && a.GetGeneration() == b.GetGeneration()
}

// stillHolds reports whether reading the object would give r again.
func (t *translator) stillHolds(r *route, object metav1.Object) bool {
	return r != nil && t.sameParents && sameSpec(r.Object, object) &&
		!slices.ContainsFunc(r.services, func(name types.NamespacedName) bool { return t.changed[name] })
}
