package edit

// This file edits YAML that a person wrote, so that a diff shows the edit and little else.

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// A field is a key and a value of a mapping.
type field struct {
	key, value *yaml.Node
	line       int // counted from 0
	rewritten  bool
	removed    bool
	// inner, if set, are the fields of a rewritten value that has only lost some of them.
	inner []field
}

// editFields passes the values under the wanted keys to edit, which may only remove from them. It returns "" if no field is left,
// and text itself if that is not one mapping.
func editFields(text string, wanted func(key string) bool, edit func(value *yaml.Node) (changed, keep bool)) string {
	source := yamltree.RespellJSON(strings.TrimPrefix(text, "\ufeff"))
	var document yaml.Node
	// yamltree bounds the aliases, which are expanded below.
	if documents, err := yamltree.Parse(source); err != nil || len(documents) != 1 {
		return text
	} else if yaml.Unmarshal([]byte(source), &document) != nil || document.Content[0].Kind != yaml.MappingNode {
		return text
	}
	root := document.Content[0]
	var fields []field
	replaced := map[*yaml.Node]bool{}
	for pair := range slices.Chunk(root.Content, 2) {
		f := field{key: pair[0], value: pair[1], line: pair[0].Line - 1}
		if wanted(f.key.Value) {
			value := deepCopy(f.value)
			if changed, keep := edit(value); changed {
				mark(replaced, f.key, f.value)
				f.inner = lostFields(f.value, value)
				f.key, f.value, f.rewritten, f.removed = deepCopy(f.key), value, true, !keep
			}
		}
		f.rewritten = expandAliases(f.value, replaced) || f.rewritten
		fields = append(fields, f)
	}

	root.Content = nil
	for _, f := range fields {
		if !f.removed {
			root.Content = append(root.Content, f.key, f.value)
		}
	}
	switch {
	case len(replaced) == 0:
		return text
	case root.Content == nil:
		return ""
	case json.Valid([]byte(source)):
		return asJSON(encode(root), strings.Contains(strings.TrimSpace(source), "\n"))
	case root.Style == yaml.FlowStyle:
		return encode(&document)
	}
	lines := yamlLine.FindAllString(source, -1)
	return strings.Join(splice(lines, len(lines), fields), "")
}

// lostFields returns the fields of was, with those marked that its edited copy has lost. It returns nil unless deleting their lines
// is the whole edit.
func lostFields(was, edited *yaml.Node) (fields []field) {
	if was.Kind != yaml.MappingNode || was.Style == yaml.FlowStyle || len(edited.Content) == 0 {
		return nil
	}
	kept := edited.Content
	for pair := range slices.Chunk(was.Content, 2) {
		f := field{line: pair[0].Line - 1}
		if len(kept) == 0 || kept[0].Value != pair[0].Value {
			f.rewritten, f.removed = true, true
		} else if !sameShape(pair[1], kept[1]) {
			return nil
		} else {
			kept = kept[2:]
		}
		fields = append(fields, f)
	}
	return fields
}

// sameShape is false for an alias, whose anchor may be in a field that is lost.
func sameShape(a, b *yaml.Node) bool {
	return a.Kind == b.Kind && slices.EqualFunc(a.Content, b.Content, sameShape)
}

// deepCopy copies a node and expands its aliases, so that editing one user's entry does not change another's.
func deepCopy(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return deepCopy(node.Alias)
	}
	copied := *node
	copied.Anchor, copied.Content = "", nil
	for _, child := range node.Content {
		copied.Content = append(copied.Content, deepCopy(child))
	}
	return &copied
}

func mark(marked map[*yaml.Node]bool, nodes ...*yaml.Node) {
	for _, node := range nodes {
		marked[node] = true
		mark(marked, node.Content...)
	}
}

// expandAliases replaces the aliases whose anchors were removed with their values.
func expandAliases(node *yaml.Node, gone map[*yaml.Node]bool) (expanded bool) {
	if gone[node.Alias] {
		*node = *deepCopy(node)
		return true
	}
	for _, child := range node.Content {
		expanded = expandAliases(child, gone) || expanded
	}
	return expanded
}

func encode(node *yaml.Node) string {
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	_ = encoder.Encode(node) // the caller checks the result with the gateway's parser
	return out.String()
}

func asJSON(text string, indented bool) string {
	var out bytes.Buffer
	if indented && json.Indent(&out, []byte(text), "", "  ") == nil || !indented && json.Compact(&out, []byte(text)) == nil {
		return out.String()
	}
	return text
}

var (
	yamlLine      = regexp.MustCompile("[^\r\n\u0085\u2028\u2029]*(\r\n|[\r\n\u0085\u2028\u2029]|$)")
	betweenFields = regexp.MustCompile(`^(---|\.\.\.)?\s*(#.*)?\s*$`)
)

// splice replaces the lines of the rewritten fields, which are all before end, and keeps every other as it is.
func splice(lines []string, end int, fields []field) []string {
	for _, f := range slices.Backward(fields) {
		for end > f.line+1 && betweenFields.MatchString(lines[end-1]) {
			end--
		}
		if f.inner != nil {
			lines = splice(lines, end, f.inner)
		} else if f.rewritten {
			lines = slices.Replace(lines, f.line, end, f.linesLike(lines[f.line])...)
		}
		end = f.line
	}
	return lines
}

// linesLike encodes the field with the indentation and the line ending of model.
func (f field) linesLike(model string) (lines []string) {
	if f.removed {
		return nil
	}
	// The comments above and below are among the lines that stay.
	mapping := &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{f.key, f.value}}
	f.key.HeadComment = ""
	for node := mapping; len(node.Content) > 0; node = node.Content[len(node.Content)-1] {
		for _, last := range node.Content[max(0, len(node.Content)-2):] {
			last.FootComment = ""
		}
	}
	indent := model[:len(model)-len(strings.TrimLeft(model, " "))]
	for line := range strings.Lines(encode(mapping)) {
		if strings.HasSuffix(model, "\r\n") {
			line = strings.Replace(line, "\n", "\r\n", 1)
		}
		lines = append(lines, indent+line)
	}
	return lines
}
