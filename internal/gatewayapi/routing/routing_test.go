package routing

import (
	"fmt"
	"maps"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

// generations never repeat, so that an object which is made again does not pass for the old one.
var generations atomic.Int64

// put adds an object in the namespace edge, unless its text says otherwise.
func put[T any, O interface {
	*T
	metav1.Object
}](objects *Objects[O], name, format string, args ...any) {
	object := O(new(T))
	object.SetNamespace("edge")
	object.SetName(name)
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, format, args...), object); err != nil {
		panic(err)
	}
	if *objects == nil {
		*objects = Objects[O]{}
	}
	object.SetGeneration(generations.Add(1))
	(*objects)[nameOf(object)] = object
}

func edge(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: "edge", Name: name}
}

const web = "{name: web, port: 80, protocol: HTTP}"

func newInput(listeners string) *Input {
	in := &Input{ControllerName: "test/gateway", Own: edge("own")}
	put(&in.Classes, "class",
		`{metadata: {namespace: ""}, spec: {controllerName: test/gateway, parametersRef: {group: "", kind: ConfigMap, name: class}}}`)
	put(&in.ConfigMaps, "class", "{}")
	put(&in.Services, "own", "spec: {selector: {app: own}}")
	put(&in.Gateways, "main", "spec: {gatewayClassName: class, listeners: [%s]}", listeners)
	for _, name := range []string{"a", "b"} {
		put(&in.Services, name, "spec: {ports: [{port: 80}]}")
	}
	return in
}

func (in *Input) route(name, spec string) {
	put(&in.HTTPRoutes, name, "spec: {parentRefs: [{name: main}], %s}", spec)
}

// translate hands over copies of the maps that the tests go on to change.
func (in Input) translate() *Output {
	in.HTTPRoutes, in.TCPRoutes, in.Grants = maps.Clone(in.HTTPRoutes), maps.Clone(in.TCPRoutes), maps.Clone(in.Grants)
	in.Services, in.Slices = maps.Clone(in.Services), maps.Clone(in.Slices)
	return Translate(in)
}

// settle also writes the Services, as the leader would.
func (in *Input) settle() *Output {
	for _, service := range in.translate().Services {
		in.Services[nameOf(service)] = service
	}
	in.Previous = in.translate()
	return in.Previous
}

func TestTheNarrowerMatchComesFirstAndThenTheFirstRoute(t *testing.T) {
	for _, c := range []struct{ a, b, first string }{
		{"{path: {value: /x/y}}", "{path: {type: Exact, value: /x}}", "b"},
		{"{path: {value: /x}, method: GET}", "{path: {value: /x/y}}", "b"},
		{"{headers: [{name: h, value: v}]}", "{method: GET}", "b"},
		{"{queryParams: [{name: q, value: v}]}", "{headers: [{name: h, value: v}]}", "b"},
		{"{}", "{queryParams: [{name: q, value: v}]}", "b"},
		{"{path: {value: /x}}", "{path: {value: /x/}}", "a"},
	} {
		in := newInput(web)
		in.route("a", "rules: [{matches: ["+c.a+"], backendRefs: [{name: a, port: 80}]}]")
		in.route("b", "rules: [{matches: ["+c.b+"], backendRefs: [{name: b, port: 80}]}]")
		if got := in.settle().Model.Frontends[0].Hosts[0].Matches[0].Targets[0].Backend; string(got) != "edge/"+c.first+":80" {
			t.Errorf("of %s and %s, %s comes first", c.a, c.b, got)
		}
	}
}

func TestWhatCannotBeServedIsRefusedAndTakesNoBackend(t *testing.T) {
	for _, rule := range []string{
		`matches: [{path: {type: RegularExpression, value: /x}}]`,
		`matches: [{path: {value: "/x\nclear map"}}]`,
		`filters: [{type: RequestMirror}]`,
		`filters: [{urlRewrite: {hostname: "a b"}}]`,
		`filters: [{urlRewrite: {path: {replaceFullPath: "/ HTTP/1.1"}}}]`,
		`filters: [{requestHeaderModifier: {set: [{name: h, value: "a\r\nb: c"}]}}]`,
		`filters: [{requestHeaderModifier: {remove: [Content-Length]}}]`,
		`filters: [{requestHeaderModifier: {set: [{name: ` + strings.Repeat("h", 256) + `, value: v}]}}]`,
		`filters: [{responseHeaderModifier: {add: [` + strings.Repeat(largeHeader, 5) + `]}}]`,
	} {
		in := newInput(web)
		in.route("r", "rules: [{backendRefs: [{name: a, port: 80}], "+rule+"}]")
		out := in.settle()
		if accepted := out.HTTPRoutes[edge("r")][0].Conditions[0]; accepted.Reason != "UnsupportedValue" || len(out.Model.Backends) > 0 {
			t.Errorf("%s: %s, with backends %v", rule, accepted.Reason, out.Model.Backends)
		}
	}
}

func TestListenersThatShareAPortConflictUnlessTheyShareAProtocol(t *testing.T) {
	for other, conflicts := range map[string]bool{
		"port: 80, protocol: TCP": true, "port: 80, protocol: HTTP, hostname: a.test": false, "port: 81, protocol: TCP": false,
	} {
		for _, l := range newInput(web + ", {name: other, " + other + "}").settle().Gateways[edge("main")].Listeners {
			if meta.IsStatusConditionTrue(l.Conditions, "Conflicted") != conflicts {
				t.Errorf("%s: %v", other, l.Conditions)
			}
		}
	}
}

func TestATargetPortStaysWhenListenersAreAdded(t *testing.T) {
	in := newInput(web)
	in.settle()
	const given = firstTargetPort + 1
	in.Services[edge("gateway-main")].Spec.Ports[0].TargetPort.IntVal = given
	put(&in.Gateways, "main", "spec: {gatewayClassName: class, listeners: [{name: new, port: 79, protocol: TCP}, %s]}", web)
	in.Previous = nil
	if service := in.settle().Services[0]; targetPort(service, 80) != given || targetPort(service, 79) == 0 {
		t.Errorf("the ports are %v", service.Spec.Ports)
	}
}

func TestAStartWithBadParametersKeepsTheServiceAndSoItsAddress(t *testing.T) {
	in := newInput(web)
	before := in.settle().Services
	put(&in.ConfigMaps, "class", "data: {client_timeout: soon}")
	in.Previous = nil
	if after := in.settle().Services; !reflect.DeepEqual(before, after) {
		t.Errorf("the Services are %v", after)
	}
}

func TestOnlyEndpointsThatTheAPIServerHasCheckedAreServers(t *testing.T) {
	for _, c := range []struct {
		addressType   string
		port, servers int
	}{{"IPv4", 80, 1}, {"FQDN", 80, 0}, {"IPv4", 0, 0}, {"IPv4", 65616, 0}} {
		in := newInput(web)
		in.route("r", "rules: [{backendRefs: [{name: a, port: 80}]}]")
		in.slice("a", c.addressType, c.port)
		if servers := in.settle().Model.Backends["edge/a:80"].Servers; len(servers) != c.servers {
			t.Errorf("%v: %v", c, servers)
		}
	}
}

func (in *Input) slice(service, addressType string, port int) {
	put(&in.Slices, service, "{metadata: {labels: {%s: %s}}, addressType: %s, ports: [{port: %d}], endpoints: [{addresses: [10.0.0.1]}]}",
		discoveryv1.LabelServiceName, service, addressType, port)
}

var largeHeader = "{name: h, value: " + strings.Repeat("v", 4000) + "},"

func TestTheFiltersOfARuleAndOfOneBackendShareTheLimitOfBytes(t *testing.T) {
	filters := func(side string, count int) string {
		return fmt.Sprintf("filters: [{%sHeaderModifier: {add: [%s]}}]", side, strings.Repeat(largeHeader, count))
	}
	for ofBackend, want := range map[string]string{
		filters("request", 1): "Accepted", filters("request", 2): "UnsupportedValue", filters("response", 4): "Accepted",
	} {
		in := newInput(web)
		in.route("r", fmt.Sprintf("rules: [{%s, backendRefs: [{name: a, port: 80, %s}, {name: b, port: 80, %[2]s}]}]",
			filters("request", 3), ofBackend))
		if got := in.settle().HTTPRoutes[edge("r")][0].Conditions[0].Reason; got != want {
			t.Errorf("with %.40s of %d bytes, the route is %s", ofBackend, len(ofBackend), got)
		}
	}
}

func TestAShortTimeoutLimitsConnectingForItsOwnRuleOnly(t *testing.T) {
	in := newInput(web)
	const toA = "backendRefs: [{name: a, port: 80}]"
	in.route("r", "rules: [{matches: [{path: {value: /x}}], timeouts: {request: 1500ms}, "+toA+"}, {"+toA+"}]")
	model := in.settle().Model
	for i, want := range []time.Duration{time.Second, 0} {
		backend, exists := model.Backends[model.Frontends[0].Hosts[0].Matches[i].Targets[0].Backend]
		if !exists || backend.ConnectLimit != want {
			t.Errorf("rule %d has the backend %+v", i, backend)
		}
	}
}

func TestHTTPSListenersOfOnePortOverlapIfANameFitsBoth(t *testing.T) {
	const https = "port: 443, protocol: HTTPS"
	for _, c := range []struct {
		a, b    string
		overlap bool
	}{
		{https + ", hostname: a.test", https + `, hostname: "*.test"`, true},
		{https + `, hostname: "*.b.a.test"`, https + `, hostname: "*.test"`, true},
		{https, https + ", hostname: a.test", true},
		{https + ", hostname: a.test", https + `, hostname: "*.a.test"`, false},
		{https + ", hostname: a.test", https + ", hostname: b.test", false},
		{https, "port: 8443, protocol: HTTPS", false},
		{"port: 80, protocol: HTTP", "port: 80, protocol: HTTP, hostname: a.test", false},
	} {
		for _, l := range newInput("{name: a, " + c.a + "}, {name: b, " + c.b + "}").settle().Gateways[edge("main")].Listeners {
			got := meta.FindStatusCondition(l.Conditions, "OverlappingTLSConfig")
			if (got != nil) != c.overlap || got != nil && (got.Status != metav1.ConditionTrue || got.Reason != "OverlappingHostnames") {
				t.Errorf("of {%s} and {%s}, %s has %v", c.a, c.b, l.Name, got)
			}
		}
	}
}
