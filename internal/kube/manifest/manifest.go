// Package manifest reads ConfigMaps from files of Kubernetes manifests. It
// imports no client.
package manifest

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// A File is what one file of manifests holds.
type File struct {
	Name       string
	ConfigMaps []configmap.Document
	// Warnings are of what only a file can hold: a cluster would hide or refuse it.
	Warnings []configmap.Problem

	// Err says why the file does not parse. ConfigMaps then holds stand-ins that
	// keep up whatever restrictions can be made out.
	Err error
}

// Parse reads the ConfigMaps in YAML or JSON documents and Lists, and skips
// objects of other kinds.
func Parse(name string, content []byte, labelKey string) (file File) {
	text, _, _ := transform.String(unicode.BOMOverride(transform.Nop), string(content))
	defer func() { // one file must not crash the gateway at every start
		if cause := recover(); cause != nil {
			file = Unreadable(name, text, labelKey, fmt.Errorf("the parser failed, which is a bug in postern: %.200v", cause))
		}
	}()
	file = File{Name: name}
	documents, syntaxErr := yamltree.Parse(text)
	if syntaxErr != nil {
		return Unreadable(name, text, labelKey, syntaxErr)
	}
	for _, document := range documents {
		if err := file.add(document, labelKey); err != nil {
			return Unreadable(name, text, labelKey, err)
		}
	}
	return file
}

// Unreadable returns the File that stands in for text that cannot be used.
func Unreadable(name, text, labelKey string, err error) File {
	file := File{Name: name, Err: err}
	salvaged := access.Salvage(name, text, err.Error())
	for _, kind := range slices.Sorted(maps.Keys(salvaged)) {
		doc := salvaged[kind]
		doc.StandIn, doc.Labels = true, map[string]string{labelKey: string(kind)}
		file.ConfigMaps = append(file.ConfigMaps, doc)
	}
	return file
}

func (f *File) add(object *yamltree.Node, labelKey string) error {
	labelLine := findLabel(object, labelKey)
	if labelLine == 0 {
		f.warnOfMisspeltLabels(object, labelKey)
		return nil
	}
	for _, field := range object.Fields {
		if field.Error != "" {
			return fmt.Errorf("line %d: %s: %s; is a --- missing between two objects?", field.Line, field.Key, field.Error)
		}
	}
	switch kind := object.Get("kind").Text; {
	case kind == "List" || kind == "ConfigMapList":
		if err := checkFields(object, "a List", listFields); err != nil {
			return err
		}
		for _, item := range object.Get("items").Elements() {
			if err := f.add(item, labelKey); err != nil {
				return err
			}
		}
	case kind == "ConfigMap":
		return f.addConfigMap(object, labelKey, labelLine)
	case spelling.Nearest(kind, []string{"List"}) != "" && findLabel(object.Get("items"), labelKey) > 0:
		return fmt.Errorf("line %d: has items, but not kind: List", object.Line)
	case kind == "" || spelling.Nearest(kind, []string{"ConfigMap"}) != "" || kind != "Secret" && object.Get("data").Kind == yamltree.Map:
		return fmt.Errorf("line %d: has the label %s, but not kind: ConfigMap", object.Line, labelKey)
	}
	return nil
}

func (f *File) warn(configMap, cause string) {
	f.Warnings = append(f.Warnings, configmap.Problem{ConfigMap: configMap, Cause: cause, Warning: true})
}

var (
	listFields      = []string{"apiVersion", "kind", "metadata", "items"}
	configMapFields = []string{"apiVersion", "kind", "metadata", "data", "binaryData", "immutable"}
	metadataFields  = []string{"name", "namespace", "labels", "annotations", "finalizers", "ownerReferences", "managedFields",
		"generateName", "uid", "resourceVersion", "generation", "selfLink", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"}
)

func checkFields(node *yamltree.Node, what string, known []string) error {
	for _, field := range node.Fields {
		if !slices.Contains(known, field.Key) {
			return fmt.Errorf("line %d: unknown field %q in %s (%s)", field.Line, field.Key, what, spelling.Suggest(field.Key, known))
		}
	}
	return nil
}

func (f *File) addConfigMap(object *yamltree.Node, labelKey string, labelLine int) error {
	metadata := object.Get("metadata")
	if metadata.Get("deletionTimestamp").Kind != yamltree.Null {
		return nil
	}
	if line, fault := object.FirstError(); fault != "" {
		return fmt.Errorf("line %d: %s", line, fault)
	}
	doc := configmap.Document{Name: metadata.Get("name").Text, Labels: map[string]string{}}
	for _, label := range metadata.Get("labels").Fields {
		doc.Labels[label.Key] = label.Value.Text
	}
	if _, labelled := doc.Labels[labelKey]; !labelled {
		return fmt.Errorf("line %d: %s is not a key of metadata.labels (write \"%[2]s: KIND\" there, with a space after the colon and no dash)", labelLine, labelKey)
	}
	if err := cmp.Or(checkFields(object, "a ConfigMap", configMapFields), checkFields(metadata, "metadata", metadataFields)); err != nil {
		return err
	}
	for _, field := range slices.Concat(metadata.Get("labels").Fields, metadata.Get("annotations").Fields) {
		if !isText(field.Value) {
			return fmt.Errorf("line %d: %s is %s, but labels and annotations hold only text", field.Line, field.Key, field.Value.Kind)
		}
	}
	if doc.Name == "" {
		return fmt.Errorf("line %d: the ConfigMap has no metadata.name", object.Line)
	}
	if validation.IsDNS1123Subdomain(doc.Name) != nil {
		f.warn(doc.Name, "a cluster would refuse the name (use lower-case letters, digits, - and .)")
	}
	for _, section := range []string{"data", "binaryData"} {
		values, err := readValues(object.Get(section), section)
		if err != nil {
			return err
		}
		doc.Values = append(doc.Values, values...)
	}
	slices.SortFunc(doc.Values, func(a, b configmap.Value) int { return cmp.Compare(a.Key, b.Key) })
	f.ConfigMaps = append(f.ConfigMaps, doc)
	return nil
}

func readValues(node *yamltree.Node, section string) ([]configmap.Value, error) {
	if node.Kind != yamltree.Map && node.Kind != yamltree.Null {
		return nil, fmt.Errorf("line %d: %s is %s, not a mapping", node.Line, section, node.Kind)
	}
	var values []configmap.Value
	for _, field := range node.Fields {
		if !isText(field.Value) {
			return nil, fmt.Errorf("line %d: %s.%s is %s, but a ConfigMap holds only text (write \"%[3]s: |\" and indent the value below it)",
				field.Line, section, field.Key, field.Value.Kind)
		}
		value := configmap.Value{Key: field.Key, Binary: section == "binaryData"}
		if field.Value.Kind == yamltree.Scalar {
			value.Text = field.Value.Text
		}
		if value.Binary {
			decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(value.Text))
			if err != nil {
				return nil, fmt.Errorf("line %d: binaryData.%s is not base64 (put text under data)", field.Line, field.Key)
			}
			value.Text = string(decoded)
		}
		values = append(values, value)
	}
	return values, nil
}

// Combine returns the ConfigMaps of all files. Two with one name count as one if they
// say the same. Otherwise which was meant cannot be known, so both become invalid. The
// later is kept, for its restrictions, as "NAME in FILE".
func Combine(files []File) []configmap.Document {
	var docs []configmap.Document
	type origin struct {
		index int
		file  string
	}
	first := map[string]origin{}
	for _, file := range files {
		copies := map[string]int{}
		for _, doc := range file.ConfigMaps {
			if seen, twice := first[doc.Name]; !twice {
				first[doc.Name] = origin{len(docs), file.Name}
			} else if saysTheSame(docs[seen.index], doc) {
				continue
			} else if !doc.StandIn {
				doc.Fault = fmt.Sprintf("%s, in %s and in %s", definedTwice, seen.file, file.Name)
				docs[seen.index].Fault = doc.Fault
				doc.Name += inFile + file.Name
				if copies[doc.Name]++; copies[doc.Name] > 1 {
					doc.Name += fmt.Sprintf(", repeat %d", copies[doc.Name])
				}
			}
			docs = append(docs, doc)
		}
	}
	return docs
}

func saysTheSame(a, b configmap.Document) bool {
	return a.Fault == "" && b.Fault == "" && maps.Equal(a.Labels, b.Labels) && slices.Equal(a.Values, b.Values)
}

const (
	definedTwice = "defined twice"
	inFile       = " in " // no ConfigMap's name holds a space
)

// RepeatsClash reports whether a problem only says of a later definition what
// Combine has said of the first.
func RepeatsClash(p configmap.Problem) bool {
	return strings.HasPrefix(p.Cause, definedTwice) && strings.Contains(p.ConfigMap, inFile)
}
