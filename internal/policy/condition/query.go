package condition

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"google.golang.org/protobuf/types/known/structpb"
)

// A query runs in an extension's own process, so it may cost far more than a condition.
const queryCostLimit, largestResult = 10_000_000, 1_000_000

// Variables are what a Query reads.
type Variables struct{ values map[string]any }

// NewVariables takes each field of a JSON object as a variable.
func NewVariables(object json.RawMessage) (Variables, error) {
	var v Variables
	decoder := json.NewDecoder(bytes.NewReader(object))
	decoder.UseNumber() // a float would round long identifiers
	err := decoder.Decode(&v.values)
	for name, decoded := range v.values {
		v.values[name] = valueOfJSON(decoded)
	}
	return v, err
}

func valueOfJSON(decoded any) ref.Val {
	switch decoded := decoded.(type) {
	case json.Number:
		return numberOf(decoded.String())
	case []any:
		items := make([]ref.Val, len(decoded))
		for i, item := range decoded {
			items[i] = valueOfJSON(item)
		}
		return newList(items)
	case map[string]any:
		fields := make(map[string]ref.Val, len(decoded))
		for key, field := range decoded {
			fields[key] = valueOfJSON(field)
		}
		return newMap(fields)
	}
	return types.DefaultTypeAdapter.NativeToValue(decoded)
}

// A Query is an expression that gives JSON.
type Query struct{ program cel.Program }

// NewQuery compiles an expression over the named variables.
func NewQuery(text string, variables ...string) (*Query, error) {
	var declared []cel.EnvOption
	for _, name := range variables {
		declared = append(declared, cel.Variable(name, cel.DynType))
	}
	env, err := newEnv(declared...)
	if err != nil {
		return nil, err
	}
	checked, err := check(env, text)
	if err != nil {
		return nil, err
	}
	program, err := planner{env: env, checked: checked, limit: queryCostLimit}.program()
	return &Query{program}, err
}

// Run gives the same bytes for the same result.
func (q *Query) Run(v Variables) (json.RawMessage, error) {
	result, _, err := q.program.Eval(v.values)
	if err != nil {
		return nil, err
	}
	if weigh(result, largestResult) > largestResult {
		return nil, errors.New("the result is too large")
	}
	plain, err := result.ConvertToNative(reflect.TypeFor[*structpb.Value]())
	if err != nil {
		return nil, fmt.Errorf("the result has no form in JSON: %w", err)
	}
	return json.Marshal(plain.(*structpb.Value).AsInterface())
}
