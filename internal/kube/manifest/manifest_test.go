package manifest

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

const (
	labelKey = configmap.DefaultLabelKey

	labels = "  labels:\n    postern.dev/config: allows\n"
	data   = "data:\n  allows: |\n    alice: {deny: [web:80]}\n"
	limits = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: limits\n" + labels + data

	limitsJSON = `{"kind": "ConfigMap", "metadata": {"name": "limits", "labels": {"postern.dev/config": "allows"}},
	"data": {"allows": "alice: {deny: [web:80]}\n"}}`
	service = "apiVersion: v1\nkind: Service\nmetadata: {name: web}\n"
)

var reader = Reader{LabelKey: labelKey}

func edited(old, replacement string) string { return strings.Replace(limits, old, replacement, 1) }

// restrictsAlice reports whether any of the documents denies her something or locks her.
func restrictsAlice(docs []configmap.Document) bool {
	return slices.ContainsFunc(docs, func(doc configmap.Document) bool {
		entries, _ := access.ParseAllows(doc, access.AllowsOptions{})
		return doc.Labels[labelKey] == string(configmap.Allows) && slices.ContainsFunc(entries, func(e *access.Entry) bool {
			return e.Subject == access.Subject{Name: "alice"} && (e.Locked || len(e.Deny) > 0)
		})
	})
}

func TestEveryLayoutGivesTheSameConfigMap(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(limits)
	want := []configmap.Document{{Name: "limits", Labels: map[string]string{labelKey: "allows"},
		Values: []configmap.Value{{Key: "allows", Text: "alice: {deny: [web:80]}\n"}}}}
	for name, text := range map[string]string{
		"YAML":              limits,
		"JSON":              limitsJSON,
		"JSON sequence":     `{"kind": "Service"}` + "\n" + limitsJSON,
		"beside a deep CRD": "kind: CustomResourceDefinition\nspec: " + strings.Repeat("[", 40) + strings.Repeat("]", 40) + "\n---\n" + limits,
		"List":              `{"kind": "List", "metadata": {}, "items": [{"kind": "Service"}, ` + limitsJSON + `]}`,
		"documents":         "---\n" + service + "---\n" + limits + "---\n",
		"CRLF":              "\ufeff" + strings.ReplaceAll(limits, "\n", "\r\n"),
		"UTF-16":            utf16,
		"from kubectl":      edited(labels, labels+"  uid: x\n  namespace: ns\n  resourceVersion: \"7\"\n  creationTimestamp: null\n"),
	} {
		if file := reader.Parse("f", []byte(text)); file.Err != nil || !reflect.DeepEqual(file.ConfigMaps, want) {
			t.Errorf("%s: got %+v", name, file)
		}
	}
}

func TestATypoIsAnErrorAndKeepsTheRestriction(t *testing.T) {
	for name, c := range map[string]struct{ text, cause string }{
		"lables":              {edited("labels:", "lables:"), "line 6: postern.dev/config"},
		"labels as a list":    {edited("postern.dev", "- postern.dev"), "metadata.labels"},
		"no space":            {edited("config: allows", "config:allows"), "space after the colon"},
		"no space, in braces": {edited(labels, "  labels: {postern.dev/config:allows}\n"), "space after the colon"},
		"equals sign":         {edited("config: allows", "config=allows"), "metadata.labels"},
		"label indented less": {edited("    postern.dev", "  postern.dev"), "metadata.labels"},
		"value as a list":     {edited("config: allows", "config: [allows]"), "is a list"},
		"missing ---":         {service + limits, "is a --- missing"},
		"missing --- in List": {"kind: List\nitems: []\n" + limits, "is a --- missing"},
		"misspelt kind":       {edited("ConfigMap", "Configmap"), "kind: ConfigMap"},
		"short kind":          {edited("ConfigMap", "cm"), "kind: ConfigMap"},
		"misspelt List":       {`{"kind": "list", "items": [` + limitsJSON + `]}`, "kind: List"},
		"misspelt items":      {`{"kind": "List", "item": [` + limitsJSON + `]}`, "items"},
		"misspelt data":       {edited("data:\n  allows", "date:\n  allows"), "did you mean data?"},
		"data indented more":  {edited(data, "  data:\n    allows: 'alice: {deny: [web:80]}'\n"), `"data" in metadata`},
		"data as a mapping":   {edited("allows: |", "allows:"), "holds only text"},
		"text as binaryData":  {edited("\ndata:", "\nbinaryData:"), "base64"},
		"no name":             {edited("  name: limits\n", ""), "metadata.name"},
		"Markdown fence":      {"```yaml\n" + limits + "```\n", "Markdown fence"},
		"non-breaking spaces": {strings.ReplaceAll(limits, "  ", "\u00a0\u00a0"), "U+00A0"},
	} {
		t.Run(name, func(t *testing.T) {
			file := reader.Parse("f", []byte(c.text))
			if file.Err == nil || !strings.Contains(file.Err.Error(), c.cause) {
				t.Errorf("got the error %v, want %q", file.Err, c.cause)
			}
			if !restrictsAlice(file.ConfigMaps) {
				t.Error("the restriction is lifted")
			}
		})
	}
}

func TestAnObjectThatOnlyMentionsTheLabelIsSkipped(t *testing.T) {
	for name, text := range map[string]string{
		"unlabelled":   edited(labels, ""),
		"deleted":      edited(labels, labels+"  deletionTimestamp: 2027-01-01T00:00:00Z\n"),
		"longer label": edited("config: allows", "config-hash: allows"),
		"annotation": edited(labels, "  annotations:\n    kubectl.kubernetes.io/last-applied-configuration: "+
			"'{\"labels\":{\"postern.dev/config\":\"allows\"}}'\n"),
		"managedFields": edited(labels, "  managedFields:\n  - fieldsV1: {f:metadata: {f:labels: {f:postern.dev/config: {}}}}\n"),
		"script":        edited(labels, "") + "  run.sh: kubectl get cm -l postern.dev/config=allows\n",
		"Secret":        edited("ConfigMap", "Secret"),
		"another kind":  service + "spec: {selector: {postern.dev/config: allows}}\n",
	} {
		if file := reader.Parse("f", []byte(text)); file.Err != nil || len(file.ConfigMaps) > 0 {
			t.Errorf("%s: got %+v", name, file)
		}
	}
}

func TestTwoConfigMapsWithOneNameAreBothInvalid(t *testing.T) {
	docs := Combine([]File{reader.Parse("a", []byte(limits)), reader.Parse("b", []byte(edited("web", "db")))})
	if len(docs) != 2 || docs[0].Name == docs[1].Name || docs[0].Fault != "defined twice, in a and in b" || docs[1].Fault != docs[0].Fault {
		t.Errorf("got %+v", docs)
	}
}

func TestTwoEqualConfigMapsAreOne(t *testing.T) {
	docs := Combine([]File{reader.Parse("a", []byte(limits)), reader.Parse("b", []byte(limitsJSON))})
	if len(docs) != 1 || docs[0].Fault != "" {
		t.Errorf("got %+v", docs)
	}
}

func TestTheLimitsOfAFileNameNoFlag(t *testing.T) {
	aliases := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := range 7 {
		aliases += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 8))
	}
	for _, text := range []string{aliases, "a: " + strings.Repeat("[", 1001) + strings.Repeat("]", 1001)} {
		if got := fmt.Sprint(reader.Parse("big.yaml", []byte(text)).Err); !strings.HasSuffix(got, "(a fixed limit for a file of manifests)") {
			t.Errorf("got %s", got)
		}
	}
}
