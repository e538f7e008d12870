package imports

import (
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

func FuzzAnImportIsAValidServiceInAnAllowedNamespace(f *testing.F) {
	f.Add("postgres", "", `[{"name": "pg", "port": 5432, "protocol": "TCP", "targetPort": 10001}]`)
	f.Add(`"web"`, "shop", "- {name: a, port: 80, targetPort: 1}\n- {name: b, port: '81', targetPort: 2}")
	f.Add("Web", "kube-system", "{port: 65536, protocol: UDP}")
	f.Fuzz(func(t *testing.T, name, namespace, ports string) {
		doc := configmap.Document{
			Name:   "fuzzed",
			Values: []configmap.Value{{Key: NameKey, Text: name}, {Key: NamespaceKey, Text: namespace}, {Key: PortsKey, Text: ports}},
		}
		imported, problems := Parse(doc, Options{Namespace: "own", Namespaces: []string{"shop"}})
		if (imported == nil) != configmap.Invalid(problems) {
			t.Fatalf("got %v with the problems %v", imported, problems)
		} else if imported == nil {
			return
		}
		if s := imported.Service; validation.IsDNS1035Label(s.Name) != nil || s.Namespace != "own" && s.Namespace != "shop" ||
			len(imported.Ports) == 0 {
			t.Fatalf("accepted %+v", imported)
		}
		for i, port := range imported.Ports {
			if port.Port == 0 || port.TargetPort == 0 || port.Name != "" && validation.IsDNS1123Label(port.Name) != nil {
				t.Fatalf("accepted %+v", port)
			}
			for _, other := range imported.Ports[:i] {
				if clash := port.Clash(other); clash != "" {
					t.Fatal(clash)
				}
			}
		}
	})
}
