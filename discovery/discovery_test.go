package discovery_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
)

var gatewayService = types.NamespacedName{Namespace: "gate", Name: "postern"}

func importOf(configMap, service string, ports ...discovery.Port) discovery.Import {
	return discovery.Import{ConfigMap: configMap, Service: types.NamespacedName{Namespace: "shop", Name: service}, Ports: ports}
}

func port(name string, port, target uint16) discovery.Port {
	return discovery.Port{Name: name, Port: port, TargetPort: target}
}

func ips(list string) (all []netip.Addr) {
	for text := range strings.FieldsSeq(list) {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

func TestClashingPortsGoToTheConfigMapThatSortsFirst(t *testing.T) {
	for name, c := range map[string]struct {
		a, b            discovery.Port
		ports, conflict string
	}{
		"different ports":   {port("y", 2, 20), port("x", 1, 10), "[x:1->10 y:2->20]", ""},
		"the very same":     {port("x", 1, 10), port("x", 1, 10), "[x:1->10]", ""},
		"one number":        {port("x", 1, 10), port("x", 1, 20), "[x:1->10]", "port 1 is taken"},
		"one name":          {port("x", 1, 10), port("x", 2, 20), "[x:1->10]", "the name x of port 2 is taken"},
		"one with no name":  {port("", 1, 10), port("y", 2, 20), "[:1->10]", "ports 2 and 1 both need a name to share the Service"},
		"one target, twice": {port("x", 1, 10), port("y", 2, 10), "[x:1->10 y:2->10]", ""},
	} {
		objects, conflicts := discovery.Build(discovery.Gateway{}, []discovery.Import{importOf("b", "db", c.b), importOf("a", "db", c.a)})
		var ports []string
		for _, p := range objects[0].Service.Spec.Ports {
			ports = append(ports, fmt.Sprintf("%s:%d->%d", p.Name, p.Port, p.TargetPort.IntVal))
		}
		var want []discovery.Conflict
		if c.conflict != "" {
			want = append(want, discovery.Conflict{ConfigMap: "b", Cause: "in Service shop/db, " + c.conflict + "; a wins, as its name sorts first"})
		}
		if len(objects) != 1 || fmt.Sprint(ports) != c.ports || !slices.Equal(conflicts, want) {
			t.Errorf("%s: got %v and %v, want %s and %v", name, ports, conflicts, c.ports, want)
		}
	}
}

func TestAnAddressIsReadyWhereItsReplicaServesTheTargetPort(t *testing.T) {
	serves := func(ip string) discovery.Replica { return discovery.Replica{IPs: ips(ip), Ports: []uint16{9, 10}} }
	leaves := func(ip string) discovery.Replica { return discovery.Replica{IPs: ips(ip), LeavingPorts: []uint16{10}} }
	idle := func(ip string) discovery.Replica { return discovery.Replica{IPs: ips(ip), Ports: []uint16{1}} }
	for name, c := range map[string]struct {
		ips      string
		replicas []discovery.Replica // nil: not by reports
		want     string
	}{
		"without reports":              {"::2 192.0.2.1", nil, "[192.0.2.1:true ::2:true]"},
		"no address":                   {"", nil, "[]"},
		"one serves":                   {"::1 ::2", []discovery.Replica{idle("::1"), serves("::2")}, "[::1:false ::2:true]"},
		"none has reported":            {"::1", []discovery.Replica{}, "[::1:false]"},
		"one leaves and one stays":     {"::1 ::2", []discovery.Replica{leaves("::1"), serves("::2")}, "[::1:false ::2:true]"},
		"only a leaving one serves":    {"::2", []discovery.Replica{leaves("::1"), idle("::2")}, "[::1:true ::2:false]"},
		"a pod that is not ready, too": {"::2", []discovery.Replica{serves("::1"), serves("::2")}, "[::2:true]"},
	} {
		gateway := discovery.Gateway{IPs: ips(c.ips), ByReports: c.replicas != nil, Replicas: c.replicas}
		objects, _ := discovery.Build(gateway, []discovery.Import{importOf("a", "db", port("", 1, 10))})
		var got []string
		for _, slice := range objects[0].Slices {
			for _, endpoint := range slice.Endpoints {
				got = append(got, fmt.Sprint(endpoint.Addresses[0], ":", *endpoint.Conditions.Ready))
			}
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func someImports() []discovery.Import {
	return []discovery.Import{
		importOf("a", "db", port("y", 2, 20), port("x", 1, 10)), importOf("b", "db", port("x", 1, 11), port("z", 3, 30)),
		importOf("c", "db", port("x", 1, 10)), importOf("d", "cache", port("", 1, 40)),
	}
}

func TestTheOrderOfTheInputMakesNoDifference(t *testing.T) {
	gateway, imports := discovery.Gateway{Service: gatewayService, IPs: ips("192.0.2.1 192.0.2.2 192.0.2.3 ::1 ::2")}, someImports()
	want, wantConflicts := discovery.Build(gateway, imports)
	for range 20 {
		rand.Shuffle(len(imports), reflect.Swapper(imports))
		rand.Shuffle(len(gateway.IPs), reflect.Swapper(gateway.IPs))
		if got, conflicts := discovery.Build(gateway, imports); !reflect.DeepEqual(got, want) || !slices.Equal(conflicts, wantConflicts) {
			t.Fatalf("%v on %v gives other objects", imports, gateway.IPs)
		}
	}
}

func TestWhatAServiceRecordsBuildsItAgain(t *testing.T) {
	gateway := discovery.Gateway{Service: gatewayService, IPs: ips("192.0.2.1")}
	objects, _ := discovery.Build(gateway, someImports())
	for _, want := range objects {
		got, conflicts := discovery.Build(gateway, discovery.Recorded(want.Service))
		if !reflect.DeepEqual(got, []discovery.Objects{want}) || conflicts != nil {
			t.Errorf("got %v and %v, want %v", got, conflicts, want)
		}
	}
	for _, record := range []string{"", "null", "[]", `{"a":[{"port":70000}]}`} {
		var service corev1.Service
		service.Annotations = map[string]string{"postern.dev/imports": record}
		if got := discovery.Recorded(&service); got != nil {
			t.Errorf("%q gives %v", record, got)
		}
	}
}

// Clusters hold these. If they change, an upgrade loses track of what it made.
func TestStoredNamesLabelsAndAnnotationsStayAsTheyAre(t *testing.T) {
	objects, _ := discovery.Build(discovery.Gateway{Service: gatewayService, IPs: ips("192.0.2.1 ::1")}, []discovery.Import{
		importOf("pg", "db", port("sql", 5432, 10001)),
	})
	const marks = `"postern.dev/gateway":"postern","postern.dev/gateway-namespace":"gate"`
	const sliceRest = `"namespace":"shop","labels":{"endpointslice.kubernetes.io/managed-by":"postern.dev",` +
		`"kubernetes.io/service-name":"db",` + marks + `}}`
	o := objects[0]
	for want, meta := range map[string]any{
		`{"name":"db","namespace":"shop","labels":{` + marks +
			`},"annotations":{"postern.dev/imports":"{\"pg\":[{\"name\":\"sql\",\"port\":5432,\"targetPort\":10001}]}"}}`: o.Service.ObjectMeta,

		`{"name":"db-postern-5432-ipv4",` + sliceRest: o.Slices[0].ObjectMeta,
		`{"name":"db-postern-5432-ipv6",` + sliceRest: o.Slices[1].ObjectMeta,
	} {
		if got, err := json.Marshal(meta); string(got) != want {
			t.Errorf("got  %s, %v\nwant %s", got, err, want)
		}
	}
}
