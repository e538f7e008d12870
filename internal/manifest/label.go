package manifest

import (
	"slices"
	"strings"
	"unicode"

	"github.com/postern-dev/postern/internal/yamltree"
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
