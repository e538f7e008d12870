package manifest

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

func resemblesConfigMap(object *yamltree.Node) bool {
	kind := object.Get("kind").Text
	return kind == "" || spelling.Nearest(kind, []string{"ConfigMap"}) != "" || kind != "Secret" && object.Get("data").Kind == yamltree.Map
}

func (f *File) warn(configMap, cause string) {
	f.Warnings = append(f.Warnings, configmap.Problem{ConfigMap: configMap, Cause: cause, Warning: true})
}

var (
	listFields      = []string{"apiVersion", "kind", "metadata", "items"}
	configMapFields = []string{"apiVersion", "kind", "metadata", "data", "binaryData", "immutable"}
	metadataFields  = []string{"name", "namespace", "labels", "annotations", "finalizers", "ownerReferences", "managedFields", "generateName",
		"uid", "resourceVersion", "generation", "selfLink", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"}
)

func checkFields(node *yamltree.Node, what string, known []string) error {
	for _, field := range node.Fields {
		if !slices.Contains(known, field.Key) {
			return fmt.Errorf("line %d: unknown field %q in %s (%s)", field.Line, field.Key, what, spelling.Suggest(field.Key, known))
		}
	}
	return nil
}

func (p *parser) addConfigMap(object *yamltree.Node, labelLine int) error {
	metadata := object.Get("metadata")
	elsewhere := p.Namespace != "" && cmp.Or(metadata.Get("namespace").Text, p.Namespace) != p.Namespace
	if elsewhere || metadata.Get("deletionTimestamp").Kind != yamltree.Null {
		return nil
	}
	if line, cause := object.FirstError(); cause != "" {
		return fmt.Errorf("line %d: %s", line, cause)
	}
	doc := configmap.Document{Name: metadata.Get("name").Text, Labels: map[string]string{}}
	for _, label := range metadata.Get("labels").Fields {
		doc.Labels[label.Key] = label.Value.Text
	}
	if _, labelled := doc.Labels[p.LabelKey]; !labelled {
		return fmt.Errorf("line %d: %s is not a key of metadata.labels (write \"%[2]s: KIND\" there, with a space after the colon and no dash)",
			labelLine, p.LabelKey)
	}
	if err := cmp.Or(checkFields(object, "a ConfigMap", configMapFields), checkFields(metadata, "metadata", metadataFields)); err != nil {
		return err
	}
	for _, field := range slices.Concat(metadata.Get("labels").Fields, metadata.Get("annotations").Fields) {
		if !isText(field.Value) {
			return fmt.Errorf("line %d: %s is %s, but labels and annotations hold only text", field.Line, field.Key, field.Value.Kind)
		}
	}
	annotations := map[string]string{}
	for _, annotation := range metadata.Get("annotations").Fields {
		annotations[annotation.Key] = annotation.Value.Text
	}
	doc.Claim = configmap.ClaimIn(annotations)
	if doc.Name == "" {
		return fmt.Errorf("line %d: the ConfigMap has no metadata.name", object.Line)
	}
	if validation.IsDNS1123Subdomain(doc.Name) != nil {
		p.warn(doc.Name, "a cluster would refuse the name (use lower-case letters, digits, - and .)")
	}
	for _, section := range []string{"data", "binaryData"} {
		values, err := readValues(object.Get(section), section)
		if err != nil {
			return err
		}
		doc.Values = append(doc.Values, values...)
	}
	slices.SortFunc(doc.Values, func(a, b configmap.Value) int { return cmp.Compare(a.Key, b.Key) })
	p.ConfigMaps = append(p.ConfigMaps, doc)
	p.ConfigMapNamespace = cmp.Or(p.ConfigMapNamespace, metadata.Get("namespace").Text)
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

// Combine returns the ConfigMaps of all files. Two with the same name count as one if they are equal. Otherwise the intended one is
// unknown, so both become invalid. The later one is kept, for its restrictions, as "NAME in FILE".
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
			} else if equal(docs[seen.index], doc) {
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

func equal(a, b configmap.Document) bool {
	return a.Fault == "" && b.Fault == "" && maps.Equal(a.Labels, b.Labels) && slices.Equal(a.Values, b.Values)
}

const (
	definedTwice = "defined twice"
	inFile       = " in " // a ConfigMap's name cannot contain a space
)

// RepeatsClash reports whether a problem is the "defined twice" of a later definition, which repeats that of the first.
func RepeatsClash(p configmap.Problem) bool {
	return strings.HasPrefix(p.Cause, definedTwice) && strings.Contains(p.ConfigMap, inFile)
}
