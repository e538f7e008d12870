package edit

// This file carries a change of an allows ConfigMap into the file that holds its manifest, and keeps the file's other lines.

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/postern-dev/postern/internal/policy/access"
)

// InManifests returns the text of a file of manifests with the change made, or "" if no object is left. It does not handle every way to
// write YAML, so the caller must parse the result and compare it with the change.
func (c Change) InManifests(text string) string {
	source, hasBOM := strings.CutPrefix(text, "\ufeff")
	object, isDocument := findConfigMap(source, c.Name())
	if object == nil || !utf8.ValidString(source) {
		return text
	}
	lines := yamlLine.FindAllString(source, -1)
	value := valueOf(valueOf(object, "data"), access.AllowsKey)
	allows := "" // an item of a List is emptied, which counts as deleted
	if c.Now != nil {
		allows = c.Now.Data[access.AllowsKey]
	}
	switch {
	case c.Now == nil && isDocument:
		lines = withoutDocument(lines, object.Line-1)
	case value.Style == yaml.LiteralStyle:
		lines = withLiteral(lines, value.Line, allows)
	case value.Style == yaml.DoubleQuotedStyle || value.Style == yaml.SingleQuotedStyle:
		lines = withQuoted(lines, value, allows)
	}
	if !slices.ContainsFunc(lines, func(line string) bool { return !betweenFields.MatchString(line) }) {
		return ""
	}
	if hasBOM {
		lines = slices.Insert(lines, 0, "\ufeff")
	}
	return strings.Join(lines, "")
}

// valueOf returns an empty node for a missing key.
func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if mapping.Kind == yaml.MappingNode && pair[0].Value == key {
			return pair[1]
		}
	}
	return &yaml.Node{}
}

// findConfigMap looks at the documents, and at the items of those that are Lists.
func findConfigMap(source, name string) (object *yaml.Node, isDocument bool) {
	wanted := func(node *yaml.Node) bool {
		return valueOf(node, "kind").Value == "ConfigMap" && valueOf(valueOf(node, "metadata"), "name").Value == name
	}
	for decoder := yaml.NewDecoder(strings.NewReader(source)); ; {
		var document yaml.Node
		if decoder.Decode(&document) != nil {
			return nil, false
		}
		for _, root := range document.Content {
			items := valueOf(root, "items").Content
			if wanted(root) {
				return root, true
			} else if i := slices.IndexFunc(items, wanted); i >= 0 {
				return items[i], false
			}
		}
	}
}

var (
	documentMarker = regexp.MustCompile(`^(---|\.\.\.)(\s|$)`)
	quotedScalar   = regexp.MustCompile(`^("(?s:[^"\\]|\\.)*"|'([^']|'')*')`)
)

func isBlank(line string) bool { return strings.TrimSpace(line) == "" }

// withoutDocument removes the document that starts at a line, with the marker before it. The comments around it stay.
func withoutDocument(lines []string, start int) []string {
	end := start + 1
	for end < len(lines) && !documentMarker.MatchString(lines[end]) {
		end++
	}
	for end > start+1 && (isBlank(lines[end-1]) || strings.HasPrefix(lines[end-1], "#")) {
		end--
	}
	if start > 0 && strings.TrimSpace(lines[start-1]) == "---" {
		start--
	}
	return slices.Delete(lines, start, end)
}

// withLiteral replaces the content of the block scalar that starts at a line.
func withLiteral(lines []string, start int, text string) []string {
	indent, end := "", start
	for i := start; i < len(lines); i++ {
		if isBlank(lines[i]) {
			continue
		}
		if end == start {
			indent = lines[i][:len(lines[i])-len(strings.TrimLeft(lines[i], " "))]
		}
		if !strings.HasPrefix(lines[i], indent) {
			break
		}
		end = i + 1
	}
	ending := "\n"
	if strings.HasSuffix(lines[start-1], "\r\n") {
		ending = "\r\n"
	}
	var content []string
	for line := range strings.Lines(strings.TrimRight(text, "\n")) {
		if line = strings.TrimSuffix(line, "\n"); line != "" {
			line = indent + line
		}
		content = append(content, line+ending)
	}
	return slices.Replace(lines, start, end, content...)
}

// withQuoted replaces a quoted scalar.
func withQuoted(lines []string, value *yaml.Node, text string) []string {
	first := []rune(lines[value.Line-1])
	column := min(value.Column-1, len(first))
	rest := string(first[column:]) + strings.Join(lines[value.Line:], "")
	quoted, _ := json.Marshal(text) // a string cannot fail
	if value.Style == yaml.SingleQuotedStyle && !strings.Contains(text, "\n") {
		quoted = []byte("'" + strings.ReplaceAll(text, "'", "''") + "'")
	}
	edited := string(first[:column]) + quotedScalar.ReplaceAllLiteralString(rest, string(quoted))
	return append(lines[:value.Line-1], yamlLine.FindAllString(edited, -1)...)
}
