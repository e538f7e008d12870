package manifest

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

var objectReader = Reader{LabelKey: labelKey, Namespace: "gate", Types: []Type{Service, Namespace, Ingress}}

func TestObjectsOfTheWantedTypesAreDecoded(t *testing.T) {
	const list = `{kind: List, items: [{apiVersion: v1, kind: Service, metadata: {name: db, namespace: shop}},
  {apiVersion: v1, kind: Namespace, metadata: {name: shop}}, {apiVersion: serving.knative.dev/v1, kind: Service, other: 1}]}`
	text := []byte(service + "---\n" + limits + "---\n" + list)
	file := objectReader.Parse("f", text)
	var names []string
	for _, object := range file.Objects {
		names = append(names, object.GetNamespace()+"/"+object.GetName())
	}
	if !slices.Equal(names, []string{"gate/web", "shop/db", "/shop"}) || len(file.ConfigMaps) != 1 {
		t.Errorf("got %q in %+v", names, file)
	}
	if services := Objects[*corev1.Service]([]File{file}); len(services) != 2 {
		t.Errorf("got the Services %v", services)
	}
	if objects := reader.Parse("f", text).Objects; objects != nil {
		t.Errorf("a Reader with no Types keeps %v", objects)
	}
}

func TestAConfigMapOfAnotherNamespaceIsSkipped(t *testing.T) {
	for namespace, want := range map[string]int{"gate": 1, "other": 0} {
		file := objectReader.Parse("f", []byte(edited(labels, labels+"  namespace: "+namespace+"\n")))
		if file.Err != nil || len(file.ConfigMaps) != want {
			t.Errorf("%s: got %+v", namespace, file)
		}
	}
}

func TestMergeKeysAndBooleansAreReadAsKubectlReadsThem(t *testing.T) {
	file := objectReader.Parse("f", []byte(`
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations: &base {a: base, b: base, quoted: "yes"}
  labels: &middle {<<: *base, b: middle, c: middle}
spec:
  selector: {<<: [*middle, {b: last, d: last}], c: own}
  publishNotReadyAddresses: yes
`))
	if file.Err != nil {
		t.Fatal(file.Err)
	}
	spec := Objects[*corev1.Service]([]File{file})[0].Spec
	want := map[string]string{"a": "base", "b": "middle", "c": "own", "d": "last", "quoted": "yes"}
	if !maps.Equal(spec.Selector, want) || !spec.PublishNotReadyAddresses {
		t.Errorf("got %+v", spec)
	}
}

func TestAMistakeInAnObjectIsAnError(t *testing.T) {
	for text, want := range map[string]string{
		limits + "---\n" + service + "sepc: {}":   `document 2: unknown field "sepc"`,
		service + "spec: {type: a, type: b}":      "duplicate field",
		service + "spec: {ports: [{port: http}]}": "cannot unmarshal string",
		service + "spec: {<<: text}":              `unknown field "spec.<<"`,
		"kind: Deployment\n" + service:            "is a --- missing",
		"apiVersion: v1\nkind: Service":           "metadata.name is missing",
		"apiVersion: v1\nkind: SERVICE":           "did you mean v1 Service?",
		"kind: Namespace":                         "did you mean v1 Namespace?",
		"some text":                               "is not a Kubernetes object",
		"&loop [*loop]":                           "counting aliases",
		"{}\n\n{\"a\": 1, \"a\": 2}":              "line 3",
	} {
		if file := objectReader.Parse("f", []byte(text)); file.Err == nil || !strings.Contains(file.Err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, file.Err, want)
		}
	}
}

func TestFoldersFilesAndStandardInputAreEachReadOnce(t *testing.T) {
	f := newFolder(t)
	grant, nested := filepath.Join(f.dir, "grant.yaml"), filepath.Join(f.dir, "team", "limits.yaml")
	files, err := objectReader.Read([]string{nested, f.dir, "-"}, strings.NewReader("\ufeff"+service))
	f.must(err)
	var names []string
	for _, file := range files {
		names = append(names, file.Name)
	}
	if !slices.Equal(names, []string{nested, grant, StandardInput}) || len(files[2].Objects) != 1 {
		t.Errorf("got %+v", files)
	}
	if _, err := objectReader.Read([]string{grant + ".missing"}, nil); !os.IsNotExist(err) {
		t.Errorf("a missing file gives %v", err)
	}
}
