package routing

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// editAtRandom changes one of a few objects, which refer to each other.
func (in *Input) editAtRandom(random *rand.Rand) {
	oneOf := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	name := oneOf("a", "b", "c")
	route := fmt.Sprintf(`{metadata: {creationTimestamp: "200%d-01-01T00:00:00Z" %s}, `+
		`spec: {parentRefs: [{name: %s}], rules: [{backendRefs: [%s, %s]}]}}`,
		random.IntN(2), oneOf("", "", "", `, deletionTimestamp: "2002-01-01T00:00:00Z"`), oneOf("main", "main", "other", "main, port: 1"),
		"{port: 80, name: "+oneOf("a", "b", "c")+"}", "{port: 80, name: "+oneOf("a", "far, namespace: other")+"}")
	edits := []func(){
		func() { put(&in.HTTPRoutes, name, "%s", route) },
		func() { put(&in.TCPRoutes, name, "%s", route) },
		func() { delete(in.HTTPRoutes, edge(name)) },
		func() { delete(in.TCPRoutes, edge(name)) },
		func() { // as a write of its status does
			if was := in.HTTPRoutes[edge(name)]; was != nil {
				in.HTTPRoutes[edge(name)] = was.DeepCopy()
			}
		},
		func() { in.slice(name, "IPv4", 80+random.IntN(2)) },
		func() { delete(in.Slices, edge(name)) },
		func() {
			put(&in.Services, name, "spec: {ports: [{port: 80, appProtocol: %s}]}", oneOf("http", "kubernetes.io/h2c"))
		},
		func() { delete(in.Services, edge(name)) },
		func() {
			put(&in.Grants, "g", `{metadata: {namespace: other}, spec: {from: [{group: %s, kind: %s, namespace: edge}], `+
				`to: [{group: "", kind: Service}]}}`,
				gatewayv1.GroupName, oneOf("HTTPRoute", "TCPRoute"))
		},
		func() { clear(in.Grants) },
		func() { put(&in.ConfigMaps, "class", "data: {client_timeout: %s}", oneOf("5s", "soon")) },
		func() {
			put(&in.Gateways, oneOf("main", "other"), "spec: {gatewayClassName: %s, listeners: [%s, {name: raw, port: %s, protocol: TCP}]}",
				oneOf("class", "class", "foreign"), web, oneOf("80", "81", "81"))
		},
	}
	edits[random.IntN(len(edits))]()
}

func TestReusingTheLastTranslationChangesNothing(t *testing.T) {
	in, random := newInput(web), rand.New(rand.NewPCG(1, 2))
	put(&in.Services, "far", "{metadata: {namespace: other}, spec: {ports: [{port: 80}]}}")
	results := func(o *Output) []any {
		return []any{o.Model, o.HTTPRoutes, o.TCPRoutes, o.Gateways, o.Services, o.memo.readers}
	}
	for step := range 2000 {
		in.settle()
		for range 1 + random.IntN(3) {
			in.editAtRandom(random)
		}
		fresh := *in
		fresh.Previous = &Output{parameters: in.Previous.parameters}
		if got, want := results(in.translate()), results(fresh.translate()); !reflect.DeepEqual(got, want) {
			t.Fatalf("step %d: got %+v, want %+v", step, got, want)
		}
	}
}

// BenchmarkTranslate edits one of 3,000 routes, each with a Service of its own and a header filter.
func BenchmarkTranslate(b *testing.B) {
	in := newInput(web)
	for i := range 3000 {
		name := fmt.Sprint("r", i)
		put(&in.Services, name, "spec: {ports: [{port: 80}]}")
		in.slice(name, "IPv4", 80)
		in.route(name, fmt.Sprintf("hostnames: [%[1]s.test], rules: [{filters: [{requestHeaderModifier: {set: [{name: h, value: %[1]s}]}}], "+
			"backendRefs: [{name: %[1]s, port: 80}]}]", name))
	}
	in.settle()
	b.ReportAllocs()
	for b.Loop() {
		edited := in.HTTPRoutes[edge("r0")].DeepCopy()
		edited.Generation++
		in.HTTPRoutes[edge("r0")] = edited
		in.Previous = in.translate()
	}
}
