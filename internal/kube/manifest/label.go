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

// freeText lists the fields whose text may mention the label without setting it: a script in data, or kubectl's copy of an older
// version in an annotation.
var freeText = []string{"data", "binaryData", "annotations"}

// findLabel returns the line on which an object sets the label, even in the wrong place or with the wrong syntax, or 0.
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

// warnOfMisspeltLabels checks a ConfigMap that lacks the label. A similar key is only a warning, because renaming the key is a way
// to unlabel a ConfigMap, and another gateway may use that key.
func (p *parser) warnOfMisspeltLabels(metadata *yamltree.Node) {
	for _, label := range metadata.Get("labels").Fields {
		similar := firstWord(label.Key) == firstWord(p.LabelKey) || spelling.Nearest(label.Key, []string{p.LabelKey}) != ""
		if similar && configmap.KindOf(label.Value.Text) != configmap.Unknown {
			p.warn(metadata.Get("name").Text, fmt.Sprintf("it is ignored, as its label is %s (did you mean %s?)", label.Key, p.LabelKey))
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
