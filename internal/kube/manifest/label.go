package manifest

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// freeText lists the fields whose text may name the label without meaning to set
// it: a script in data, or kubectl's copy of an older version in an annotation.
var freeText = []string{"data", "binaryData", "annotations"}

// findLabel returns the line on which an object sets the label or tries to, in
// whatever place and shape, or 0.
func findLabel(node *yamltree.Node, labelKey string) (line int) {
	if assigns(node.Text, labelKey) {
		return node.Line
	}
	for _, item := range node.Items {
		if line := findLabel(item, labelKey); line > 0 {
			return line
		}
	}
	for _, field := range node.Fields {
		if assigns(field.Key+":", labelKey) {
			return field.Line
		}
		if field.Key == "managedFields" || slices.Contains(freeText, field.Key) && holdsOnlyText(field.Value) {
			continue
		}
		if line := findLabel(field.Value, labelKey); line > 0 {
			return line
		}
	}
	return 0
}

// warnOfMisspeltLabels looks at an object that lacks the label. Renaming the key is
// also a way to unlabel, and another gateway may use a like one, so it is no error.
func (f *File) warnOfMisspeltLabels(object *yamltree.Node, labelKey string) {
	for _, item := range object.Get("items").Elements() {
		f.warnOfMisspeltLabels(item, labelKey)
	}
	if object.Get("kind").Text != "ConfigMap" {
		return
	}
	metadata := object.Get("metadata")
	for _, label := range metadata.Get("labels").Fields {
		near := firstWord(label.Key) == firstWord(labelKey) || spelling.Nearest(label.Key, []string{labelKey}) != ""
		if near && configmap.KindOf(label.Value.Text) != configmap.Unknown {
			f.warn(metadata.Get("name").Text, fmt.Sprintf("it is ignored, as its label is %s (did you mean %s?)", label.Key, labelKey))
		}
	}
}

func firstWord(labelKey string) string { return labelKey[:strings.IndexAny(labelKey+".", "./")] }

var quotes = strings.NewReplacer(`"`, "", "'", "", "“", "", "”", "")

// assigns reports whether a word of text starts with "KEY:" or "KEY=".
func assigns(text, labelKey string) bool {
	words := strings.FieldsFunc(quotes.Replace(text), func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(",{[", r) })
	return slices.ContainsFunc(words, func(word string) bool {
		return strings.HasPrefix(word, labelKey+":") || strings.HasPrefix(word, labelKey+"=")
	})
}

func isText(node *yamltree.Node) bool {
	return node.Kind == yamltree.Scalar || node.Kind == yamltree.Null
}

func holdsOnlyText(node *yamltree.Node) bool {
	return node.Kind == yamltree.Map && !slices.ContainsFunc(node.Fields, func(f yamltree.Field) bool { return !isText(f.Value) })
}
