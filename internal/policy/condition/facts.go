package condition

import (
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// A Fact is the content of one facts ConfigMap. It is valid from ValidFrom until ValidUntil.
type Fact struct {
	JSON                  json.RawMessage
	ValidFrom, ValidUntil time.Time

	value ref.Val
}

// NewFact returns a fact that is not valid until its times are set.
func NewFact(node *yamltree.Node) *Fact { return &Fact{JSON: node.JSON(), value: valueOf(node)} }

// valueOf reads only true and false as booleans, and only JSON's spellings as numbers, so that no and 007 stay strings.
func valueOf(node *yamltree.Node) ref.Val {
	switch node.Kind {
	case yamltree.Null:
		return types.NullValue
	case yamltree.List:
		items := make([]ref.Val, len(node.Items))
		for i, item := range node.Items {
			items[i] = valueOf(item)
		}
		return newList(items)
	case yamltree.Map:
		fields := make(map[string]ref.Val, len(node.Fields))
		for _, field := range node.Fields {
			fields[field.Key] = valueOf(field.Value)
		}
		return newMap(fields)
	}
	if word := strings.ToLower(node.Text); !node.Quoted && (word == "true" || word == "false") {
		return types.Bool(word == "true")
	}
	if !node.Quoted && json.Valid([]byte(node.Text)) {
		return numberOf(node.Text)
	}
	return types.String(node.Text)
}

func numberOf(text string) ref.Val {
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		return types.Int(whole)
	} else if number, err := strconv.ParseFloat(text, 64); err == nil {
		return types.Double(number)
	}
	return types.String(text)
}

// Facts is an immutable set of facts, indexed by their names in CEL. The zero Facts is empty.
type Facts struct {
	byName  map[string]*Fact
	values  ref.Val
	version uint64 // unique to each Facts
}

var factsVersions atomic.Uint64

// With returns a copy in which one fact is replaced, or removed if fact is nil.
func (f *Facts) With(name string, fact *Fact) *Facts {
	next := &Facts{byName: map[string]*Fact{}, version: factsVersions.Add(1)}
	maps.Copy(next.byName, f.byName)
	next.byName[name] = fact
	if fact == nil {
		delete(next.byName, name)
	}
	values := make(map[ref.Val]ref.Val, len(next.byName))
	for name, fact := range next.byName {
		values[types.String(name)] = fact.value
	}
	next.values = types.NewRefValMap(types.DefaultTypeAdapter, values)
	return next
}

// Get returns nil if there is no such fact.
func (f *Facts) Get(name string) *Fact { return f.byName[name] }

func (f *Facts) freshUntil(name string, now time.Time) (time.Time, error) {
	switch fact := f.byName[name]; {
	case fact == nil:
		return now, fmt.Errorf("needs facts.%s, which is missing or invalid", name)
	case now.Before(fact.ValidFrom):
		return now, fmt.Errorf("needs facts.%s, whose valid_until is too far ahead", name)
	case !now.Before(fact.ValidUntil):
		return now, fmt.Errorf("needs facts.%s, which went stale at %s", name, fact.ValidUntil.Format(time.RFC3339))
	default:
		return fact.ValidUntil, nil
	}
}
