package imports_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
)

// parse gives the import, or else its problems. The key, if any, replaces that of a valid ConfigMap.
func parse(key, text string, namespaces ...string) string {
	data := map[string]string{imports.NameKey: "db", imports.PortsKey: "[{port: 1, targetPort: 2}]"}
	data[key] = text
	doc := configmap.Document{Name: "cm"}
	for key, text := range data {
		doc.Values = append(doc.Values, configmap.Value{Key: key, Text: text})
	}
	imported, problems := imports.Parse(doc, imports.Options{Namespace: "gate", Namespaces: namespaces})
	if imported == nil || problems != nil {
		return fmt.Sprint(imported, problems)
	}
	return fmt.Sprint(imported.Service, imported.Ports)
}

func TestImportIsReadAsPeopleWriteIt(t *testing.T) {
	for _, c := range []struct{ key, text, want string }{
		{"ports", `[{"name": "pg", "port": 5432, "protocol": "TCP", "targetPort": 10001}]`, "gate/db [{pg 5432 10001}]"},
		{
			"ports", "\ufeff- name: a\r\n  port: '1'\r\n  targetPort: 2\r\n- {name: no, port: 3, targetPort: 2, protocol: tcp}\r\n",
			"gate/db [{a 1 2} {no 3 2}]",
		},
		{"ports", "{name: null, protocol: '', port: 3, targetPort: 4}", "gate/db [{ 3 4}]"},
		{"import_service_name", " \"web\"\n", "gate/web [{ 1 2}]"},
		{"import_service_namespace", "shop\n", "shop/db [{ 1 2}]"},
		{"export_hub_name", "east", "gate/db [{ 1 2}]"},
	} {
		if got := parse(c.key, c.text, "shop"); got != c.want {
			t.Errorf("%s: %q: got %s, want %s", c.key, c.text, got, c.want)
		}
	}
	if got := parse("import_service_namespace", "any", imports.AnyNamespace); got != "any/db [{ 1 2}]" {
		t.Errorf("with every namespace allowed: got %s", got)
	}
}

func TestMistakeImportsNothingAndSaysWhereAndWhy(t *testing.T) {
	for _, c := range []struct{ key, text, want string }{
		{"import_service_name", "", "is missing"},
		{"import_service_name", "db.shop", `"db.shop" cannot name a Service`},
		{"import_service_namespace", "Shop", `"Shop" cannot name a namespace`},
		{"import_service_namespace", "bank", "the gateway may not import into bank (add it to --import-namespaces"},
		{"port", "1", "unknown data key"},
		{"ports", "[]", "is missing"},
		{"ports", "[{", "line 1: "},
		{"ports", "[5432]", "line 1: [0]: expected a mapping with port and targetPort"},
		{"ports", "[{port: 1}]", "line 1: [0]: needs both port"},
		{"ports", "[{port: 1, targetPort: pg}]", `line 1: [0].targetPort: port "pg" is not a number`},
		{"ports", "[{port: 65536, targetPort: 1}]", `line 1: [0].port: port "65536" is not a number`},
		{"ports", "[{port: 1, targetPort: 2, protocol: UDP}]", `line 1: [0].protocol: "UDP" cannot be imported: postern carries only TCP`},
		{"ports", "[{port: 1, targetport: 2}]", "line 1: [0].targetport: unknown field"},
		{"ports", "[{port: 1, targetPort: 2, name: P_G}]", `line 1: [0].name: "P_G" cannot name a port`},
		{"ports", "[{port: 1, port: 2, targetPort: 2}]", "line 1: port: "},
		{"ports", "- {port: 1, targetPort: 2}\n- {port: 3, targetPort: 4}", "line 2: [1]: ports 3 and 1 both need a name"},
		{"ports", "- {port: 1, targetPort: 2}\n---\n- {port: 3, targetPort: 4}", "line 3: a second YAML document"},
		{"ports", strings.Repeat("- {}\n", 101), "has more than 100 ports"},
	} {
		if got, want := parse(c.key, c.text, "shop"), "<nil> [cm: "+c.key+": "+c.want; !strings.HasPrefix(got, want) {
			t.Errorf("%q:\ngot  %s\nwant %s", c.text, got, want)
		}
	}
}
