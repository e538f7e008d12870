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

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/yamltree"
)

// A File is what one file of manifests holds.
type File struct {
	Name       string
	ConfigMaps []config.Document

	// Err says why the file does not parse. ConfigMaps then holds stand-ins that
	// keep up whatever restrictions can be made out.
	Err error
}

// Parse reads the ConfigMaps in YAML or JSON documents and Lists, and skips
// objects of other kinds.
func Parse(name string, content []byte, labelKey string) File {
	text, _, _ := transform.String(unicode.BOMOverride(transform.Nop), string(content))
	file := File{Name: name}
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
		doc.Labels = map[string]string{labelKey: string(kind)}
		file.ConfigMaps = append(file.ConfigMaps, doc)
	}
	return file
}

func (f *File) add(object *yamltree.Node, labelKey string) error {
	switch kind := object.Get("kind").Text; {
	case kind == "List" || kind == "ConfigMapList":
		for _, item := range object.Get("items").Elements() {
			if err := f.add(item, labelKey); err != nil {
				return err
			}
		}
	case kind == "ConfigMap":
		return f.addConfigMap(object, labelKey)
	case (kind == "" || config.Nearest(kind, []string{"ConfigMap"}) != "") && mentions(object, labelKey):
		return fmt.Errorf("line %d: has the label %s, but not kind: ConfigMap", object.Line, labelKey)
	}
	return nil
}

func mentions(object *yamltree.Node, key string) bool {
	for node := range object.All() {
		if slices.ContainsFunc(node.Fields, func(f yamltree.Field) bool { return f.Key == key }) {
			return true
		}
	}
	return false
}

var configMapFields = []string{"apiVersion", "kind", "metadata", "data", "binaryData", "immutable"}

func (f *File) addConfigMap(object *yamltree.Node, labelKey string) error {
	metadata := object.Get("metadata")
	if !mentions(object, labelKey) || metadata.Get("deletionTimestamp").Kind != yamltree.Null {
		return nil
	}
	if line, fault := object.FirstFault(); fault != "" {
		return fmt.Errorf("line %d: %s", line, fault)
	}
	for _, field := range object.Fields {
		if !slices.Contains(configMapFields, field.Key) {
			return fmt.Errorf("line %d: unknown field %q in a ConfigMap (%s)", field.Line, field.Key, config.Suggest(field.Key, configMapFields))
		}
	}
	doc := config.Document{Name: metadata.Get("name").Text, Labels: map[string]string{}}
	if doc.Name == "" {
		return fmt.Errorf("line %d: the ConfigMap has no metadata.name", object.Line)
	}
	for _, label := range metadata.Get("labels").Fields {
		doc.Labels[label.Key] = label.Value.Text
	}
	if _, labelled := doc.Labels[labelKey]; !labelled {
		// kubectl's managedFields and annotations may name the label harmlessly.
		if metadata.Get(labelKey).Kind == yamltree.Null && !mentions(metadata.Get("label"), labelKey) {
			return nil
		}
		return fmt.Errorf("line %d: %s belongs under metadata.labels", metadata.Line, labelKey)
	}
	for _, section := range []string{"data", "binaryData"} {
		values, err := readValues(object.Get(section), section)
		if err != nil {
			return err
		}
		doc.Values = append(doc.Values, values...)
	}
	slices.SortFunc(doc.Values, func(a, b config.Value) int { return cmp.Compare(a.Key, b.Key) })
	f.ConfigMaps = append(f.ConfigMaps, doc)
	return nil
}

func readValues(node *yamltree.Node, section string) ([]config.Value, error) {
	if node.Kind != yamltree.Map && node.Kind != yamltree.Null {
		return nil, fmt.Errorf("line %d: %s is %s, not a mapping", node.Line, section, node.Kind)
	}
	var values []config.Value
	for _, field := range node.Fields {
		if field.Value.Kind == yamltree.List || field.Value.Kind == yamltree.Map {
			return nil, fmt.Errorf("line %d: %s.%s is %s, but a ConfigMap holds only text (write \"%[3]s: |\" and indent the value below it)",
				field.Line, section, field.Key, field.Value.Kind)
		}
		value := config.Value{Key: field.Key, Binary: section == "binaryData"}
		if field.Value.Kind == yamltree.Scalar {
			value.Text = field.Value.Text
		}
		if value.Binary {
			decoded, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(value.Text))
			value.Text = string(decoded)
		}
		values = append(values, value)
	}
	return values, nil
}

// Combine returns the ConfigMaps of all files. Which of two with one name was
// meant cannot be known, so both become invalid.
func Combine(files []File) []config.Document {
	var docs []config.Document
	type origin struct {
		index int
		file  string
	}
	first := map[string]origin{}
	for _, file := range files {
		for _, doc := range file.ConfigMaps {
			if seen, twice := first[doc.Name]; !twice {
				first[doc.Name] = origin{len(docs), file.Name}
			} else if doc.Name != file.Name { // not a stand-in
				doc.Fault = fmt.Sprintf("defined twice, in %s and in %s", seen.file, file.Name)
				docs[seen.index].Fault = doc.Fault
				doc.Name = fmt.Sprintf("%s (%d)", doc.Name, len(docs))
			}
			docs = append(docs, doc)
		}
	}
	return docs
}
