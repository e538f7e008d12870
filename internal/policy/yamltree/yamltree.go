// Package yamltree reads YAML as a tree of literal text with line numbers, so that "no" and "007" stay strings and nothing is
// dropped silently. It must not import the parsers of postern's formats.
package yamltree

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A Kind is the shape of a Node.
type Kind uint8

// The shapes of a Node.
const (
	Null Kind = iota
	Scalar
	List
	Map
)

func (k Kind) String() string {
	return [...]string{"nothing", "text", "a list", "a mapping"}[k]
}

// A Node is a YAML value, with aliases expanded.
type Node struct {
	Kind   Kind
	Line   int
	Text   string  // of a Scalar
	Quoted bool    // the Scalar cannot be a number or a boolean
	Items  []*Node // of a List
	Fields []Field // of a Map, in order, duplicates included

	// Error, if set, says why the node may not mean what its author intended. The caller reports it, so that it need not invalidate
	// the whole document.
	Error string
}

// A Field is one key of a Map.
type Field struct {
	Key   string
	Line  int
	Value *Node
	Error string // like Node.Error, for the key
}

// A SyntaxError is text that is not YAML.
type SyntaxError struct {
	Line  int // 0 if unknown
	Cause string
}

func (e *SyntaxError) Error() string {
	if e.Line == 0 {
		return e.Cause
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Cause)
}

// Parse returns the documents of text that are not empty.
func Parse(text string) ([]*Node, *SyntaxError) { return ParseWithin(text, configmap.Limits{}) }

// ParseWithin is Parse with other limits than the default.
func ParseWithin(text string, limits configmap.Limits) (documents []*Node, syntaxErr *SyntaxError) {
	defer func() { // the library does not recover from unexpected panics
		if cause := recover(); cause != nil {
			documents, syntaxErr = nil, &SyntaxError{Cause: fmt.Sprintf("the YAML parser failed: %.200v", cause)}
		}
	}()
	text = RespellJSON(strings.TrimPrefix(text, "\ufeff"))
	b := builder{limits: limits.OrDefaults(), bytesLeft: len(text) + maxAliasBytes}
	if strings.Contains(text, "!") {
		for _, line := range lineBreak.Split(text, -1) {
			b.lines = append(b.lines, []rune(line))
		}
	}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, explain(err, text)
		}
		root, err := b.build(document.Content[0], 0)
		if err != nil {
			return nil, err
		}
		if root.Kind != Null || root.Error != "" {
			documents = append(documents, root)
		}
	}
}

// ParseOne is ParseWithin for text that may have only one document. It returns a Null node if there is none.
func ParseOne(text string, limits configmap.Limits) (*Node, *SyntaxError) {
	documents, err := ParseWithin(text, limits)
	if len(documents) > 1 {
		return nil, &SyntaxError{documents[1].Line, "a second YAML document (remove the --- above it)"}
	}
	return append(documents, &Node{})[0], err
}

var lineBreak = regexp.MustCompile("\r\n|[\r\n\u0085\u2028\u2029]")

// maxAliasBytes limits the text that aliases may add, because callers copy each repetition.
const maxAliasBytes = 16 << 20

type builder struct {
	bytesLeft int
	limits    configmap.Limits
	lines     [][]rune // the source, if it may hold a tag
	nodes     int
}

func (b *builder) build(from *yaml.Node, depth int) (*Node, *SyntaxError) {
	b.nodes++
	if b.nodes > b.limits.Values {
		return nil, &SyntaxError{from.Line, fmt.Sprintf("more than %d values, counting aliases (see --max-yaml-values)", b.limits.Values)}
	}
	b.bytesLeft -= len(from.Value)
	if b.bytesLeft < 0 {
		return nil, &SyntaxError{from.Line, fmt.Sprintf("aliases add more than %d MiB of text (use fewer, or shorter ones)", maxAliasBytes>>20)}
	}
	if depth > b.limits.Depth {
		return nil, &SyntaxError{from.Line, fmt.Sprintf("nested more than %d deep, counting aliases (see --max-yaml-depth)", b.limits.Depth)}
	}
	if from.Kind == yaml.AliasNode {
		return b.build(from.Alias, depth+1)
	}
	children := make([]*Node, len(from.Content))
	for i, content := range from.Content {
		var err *SyntaxError
		if children[i], err = b.build(content, depth+1); err != nil {
			return nil, err
		}
	}

	node := &Node{Line: from.Line}
	switch {
	case from.Kind == yaml.SequenceNode:
		node.Kind, node.Items = List, children
	case from.Kind == yaml.MappingNode:
		node.Kind, node.Fields = Map, pair(children)
		// A key with an unusual space was probably meant to be indented, so the whole structure may be wrong.
		for i := 0; i < len(children); i += 2 {
			if key := children[i]; !key.Quoted && unusualSpace.MatchString(key.Text) {
				return nil, &SyntaxError{key.Line, PasteHint(key.Text)}
			}
		}
	case from.Tag == "!!null":
		node.Text = from.Value // "null" is a name where it is a key
	default:
		node.Kind, node.Text, node.Quoted = Scalar, from.Value, from.Style != 0
	}
	if from.Style&yaml.TaggedStyle != 0 || b.hasBareTag(from) {
		node.Error = "YAML reads the ! as a tag and drops it (put quotes around the text)"
	}
	return node, nil
}

func pair(keysAndValues []*Node) []Field {
	fields := make([]Field, 0, len(keysAndValues)/2)
	first := map[string]int{}
	for i := 0; i < len(keysAndValues); i += 2 {
		key := keysAndValues[i]
		field := Field{Key: key.Text, Line: key.Line, Value: keysAndValues[i+1], Error: key.Error}
		if key.Kind == List || key.Kind == Map {
			field.Error = "the key is " + key.Kind.String() + ", not text"
		} else if j, seen := first[key.Text]; seen {
			field.Error = fmt.Sprintf("duplicate key (also on line %d)", fields[j].Line)
			fields[j].Error = fmt.Sprintf("duplicate key (also on line %d)", field.Line)
		} else {
			first[key.Text] = len(fields)
		}
		fields = append(fields, field)
	}
	return fields
}

// hasBareTag finds the "!" in "! x", which leaves no trace in the node.
func (b *builder) hasBareTag(n *yaml.Node) bool {
	if n.Kind == yaml.MappingNode && n.Style&yaml.FlowStyle == 0 {
		return false // it starts where its first key does
	}
	if n.Line < 1 || n.Line > len(b.lines) || n.Column < 1 {
		return false
	}
	line, at := b.lines[n.Line-1], n.Column-1
	if n.Anchor != "" && at < len(line) && line[at] == '&' {
		for at += 1 + len(n.Anchor); at < len(line) && (line[at] == ' ' || line[at] == '\t'); {
			at++
		}
	}
	return at < len(line) && line[at] == '!'
}
