package yamltree

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
)

// Elements returns the items of a List, nothing for Null, and otherwise the node itself, because authors may omit the brackets
// around a single item.
func (n *Node) Elements() []*Node {
	switch {
	case n.Kind == List:
		return n.Items
	case n.Kind == Null && n.Error == "":
		return nil
	default:
		return []*Node{n}
	}
}

// Get returns the value of a key of a Map, or a Null node.
func (n *Node) Get(key string) *Node {
	for _, field := range n.Fields {
		if field.Key == key {
			return field.Value
		}
	}
	return &Node{Line: n.Line}
}

// Bool reads a boolean in any of YAML's spellings.
func (n *Node) Bool() (value, ok bool) {
	if n.Kind != Scalar || n.Error != "" {
		return false, false
	}
	switch strings.ToLower(n.Text) {
	case "true", "yes", "on":
		return true, true
	case "false", "no", "off":
		return false, true
	}
	return false, false
}

// All yields the node and everything below it.
func (n *Node) All() iter.Seq[*Node] {
	return func(yield func(*Node) bool) { n.walk(yield) }
}

func (n *Node) walk(yield func(*Node) bool) bool {
	more := yield(n)
	for _, item := range n.Items {
		more = more && item.walk(yield)
	}
	for _, field := range n.Fields {
		more = more && field.Value.walk(yield)
	}
	return more
}

// FirstError returns the first Error in or below the node, or "".
func (n *Node) FirstError() (line int, cause string) {
	for node := range n.All() {
		if node.Error != "" {
			return node.Line, node.Error
		}
		for _, field := range node.Fields {
			if field.Error != "" {
				return field.Line, field.Key + ": " + field.Error
			}
		}
	}
	return 0, ""
}

// JSON returns the node as compact JSON, with keys in the author's order.
func (n *Node) JSON() json.RawMessage {
	var out bytes.Buffer
	n.writeJSON(&out)
	return out.Bytes()
}

func (n *Node) writeJSON(out *bytes.Buffer) {
	separate := func(i int) {
		if i > 0 {
			out.WriteByte(',')
		}
	}
	switch n.Kind {
	case Null:
		out.WriteString("null")
	case Scalar:
		if word := strings.ToLower(n.Text); !n.Quoted && (word == "true" || word == "false") {
			out.WriteString(word)
		} else if !n.Quoted && json.Valid([]byte(n.Text)) {
			out.WriteString(n.Text) // a number
		} else {
			writeString(out, n.Text)
		}
	case List:
		out.WriteByte('[')
		for i, item := range n.Items {
			separate(i)
			item.writeJSON(out)
		}
		out.WriteByte(']')
	case Map:
		out.WriteByte('{')
		for i, field := range n.Fields {
			separate(i)
			writeString(out, field.Key)
			out.WriteByte(':')
			field.Value.writeJSON(out)
		}
		out.WriteByte('}')
	}
}

func writeString(out *bytes.Buffer, text string) {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text)    // a string into a buffer cannot fail
	out.Truncate(out.Len() - 1) // the encoder's newline
}

// Word returns the trimmed text of a valid Scalar. For any other node it returns an error, in which what describes the expected
// text.
func (n *Node) Word(what string) (string, error) {
	if n.Error != "" {
		return "", errors.New(n.Error)
	}
	if n.Kind != Scalar {
		return "", fmt.Errorf("found %s, expected %s", n.Kind, what)
	}
	return strings.TrimSpace(n.Text), nil
}
