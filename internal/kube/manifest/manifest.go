// Package manifest reads files of Kubernetes manifests, for the gateway and the commands alike. It must not import a client.
package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// A Reader reads the labelled ConfigMaps and the objects of some further Types from manifests. It skips all other objects.
type Reader struct {
	LabelKey string
	Types    []Type
	// Namespace, if set, is the gateway's. It is the default for objects, and ConfigMaps of other namespaces are skipped.
	Namespace string
	// Lenient skips an object of the Types that cannot be decoded, instead of refusing its file.
	Lenient bool
}

// A File is the content of one file of manifests.
type File struct {
	Name       string
	ConfigMaps []configmap.Document
	Objects    []metav1.Object // of the Reader's Types
	// Skipped says why a Lenient Reader has left out objects.
	Skipped []error
	// ConfigMapNamespace is the first namespace that one of the ConfigMaps names, or "".
	ConfigMapNamespace string
	// Warnings describe mistakes that only a file can have, because a cluster would hide or refuse the object.
	Warnings []configmap.Problem
	// Err says why the file does not parse. ConfigMaps then holds stand-ins, which keep any recognisable restrictions in force.
	Err error
}

// Parse reads YAML or JSON documents, and the Lists in them.
func (r Reader) Parse(name string, content []byte) (file File) {
	text := decodeText(content)
	defer func() { // one file must not crash the gateway at every start
		if cause := recover(); cause != nil {
			file = r.unreadable(name, text, fmt.Errorf("the parser failed, which is a bug in postern: %.200v", cause))
		}
	}()
	documents, syntaxErr := parseDocuments(text)
	if syntaxErr != nil {
		// The flags that the error names limit only the text inside a ConfigMap.
		if cause, _, isLimit := strings.Cut(syntaxErr.Cause, " (see --max-yaml-"); isLimit {
			syntaxErr.Cause = cause + " (a fixed limit for a file of manifests)"
		}
		return r.unreadable(name, text, syntaxErr)
	}
	p := parser{Reader: r, File: File{Name: name}}
	for _, document := range documents {
		p.document++
		if err := p.add(document); err != nil {
			return r.unreadable(name, text, err)
		}
	}
	return p.File
}

// parseDocuments also accepts a sequence of JSON values, as kubectl does.
func parseDocuments(text string) ([]*yamltree.Node, *yamltree.SyntaxError) {
	// Unrelated objects such as CRDs may be large and deep, so these limits only bound the expansion of aliases.
	limits := configmap.Limits{Values: len(text) + configmap.Limits{}.OrDefaults().Values, Depth: 1000}
	var values []string // with the space before each, which keeps the line numbers
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		start := decoder.InputOffset()
		err := decoder.Decode(new(json.RawMessage))
		if errors.Is(err, io.EOF) && len(values) > 1 {
			list, syntaxErr := yamltree.ParseOne("["+strings.Join(values, ",")+"]", limits)
			if syntaxErr != nil {
				return nil, syntaxErr
			}
			return list.Items, nil
		} else if err != nil {
			return yamltree.ParseWithin(text, limits)
		}
		values = append(values, text[start:decoder.InputOffset()])
	}
}

// unreadable returns the File that stands in for text that cannot be used.
func (r Reader) unreadable(name, text string, err error) File {
	file := File{Name: name, Err: err}
	salvaged := access.Salvage(name, text, err.Error())
	for _, kind := range slices.Sorted(maps.Keys(salvaged)) {
		doc := salvaged[kind]
		doc.StandIn, doc.Labels = true, map[string]string{r.LabelKey: string(kind)}
		file.ConfigMaps = append(file.ConfigMaps, doc)
	}
	return file
}

// A parser fills in one File.
type parser struct {
	Reader
	File
	document int // the number of the current one, from 1
}

// add refuses a malformed object only if it has the label or may be of one of the Types.
func (p *parser) add(object *yamltree.Node) error {
	kind, items, labelLine := object.Get("kind").Text, object.Get("items"), findLabel(object, p.LabelKey)
	labelled := labelLine > 0
	for _, field := range object.Fields {
		if field.Error != "" && (labelled || p.Types != nil && !p.Lenient) {
			return fmt.Errorf("line %d: %s: %s; is a --- missing between two objects?", field.Line, field.Key, field.Error)
		}
	}
	switch {
	case kind == "List" || kind == "ConfigMapList":
		if err := checkFields(object, "a List", listFields); err != nil && labelled {
			return err
		}
		for _, item := range items.Elements() {
			if err := p.add(item); err != nil {
				return err
			}
		}
	case kind == "ConfigMap" && labelled:
		return p.addConfigMap(object, labelLine)
	case kind == "ConfigMap":
		p.warnOfMisspeltLabels(object.Get("metadata"))
	case labelled && spelling.Nearest(kind, []string{"List"}) != "" && findLabel(items, p.LabelKey) > 0:
		return fmt.Errorf("line %d: has items, but not kind: List", object.Line)
	case labelled && resemblesConfigMap(object):
		return fmt.Errorf("line %d: has the label %s, but not kind: ConfigMap", object.Line, p.LabelKey)
	case p.Lenient:
		p.addOrSkip(object)
	case p.Types != nil:
		if err := p.addObject(object); err != nil {
			return fmt.Errorf("document %d: %w", p.document, err)
		}
	}
	return nil
}
