package condition

import (
	"encoding/json"
	"fmt"
	"reflect"

	"cel.dev/cel-go/cel"
	"google.golang.org/protobuf/types/known/structpb"
)

// A query runs in an extension's own process, so it may cost far more than a condition.
const queryCostLimit = 10_000_000

// Variables are what a Query reads.
type Variables struct{ values map[string]any }

// NewVariables takes each field of a JSON object as a variable.
func NewVariables(object json.RawMessage) (Variables, error) {
	var v Variables
	err := json.Unmarshal(object, &v.values)
	return v, err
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
	program, err := env.Program(checked, cel.CostLimit(queryCostLimit))
	return &Query{program}, err
}

// Run gives the same bytes for the same result.
func (q *Query) Run(v Variables) (json.RawMessage, error) {
	result, _, err := q.program.Eval(v.values)
	if err != nil {
		return nil, err
	}
	plain, err := result.ConvertToNative(reflect.TypeFor[*structpb.Value]())
	if err != nil {
		return nil, fmt.Errorf("the result has no form in JSON: %w", err)
	}
	return json.Marshal(plain.(*structpb.Value).AsInterface())
}
