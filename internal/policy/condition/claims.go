package condition

import (
	"fmt"
	"reflect"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
)

// claimsCostLimit allows an expression to go through a thousand groups a few times.
const claimsCostLimit = 100_000

// A NoClaimError is the name of a claim, or of a field of one, that an expression read and the token lacks.
type NoClaimError string

func (e NoClaimError) Error() string { return fmt.Sprintf("no such claim: %.80s", string(e)) }

// A ClaimsExpression is an expression of an issuer, over the variable claims.
type ClaimsExpression struct{ program cel.Program }

var claimsEnv = sync.OnceValues(func() (*cel.Env, error) {
	return newEnv(cel.Variable("claims", cel.MapType(cel.StringType, cel.DynType)))
})

// A ResultType is what a ClaimsExpression must give.
type ResultType struct {
	kind types.Kind
	name string
}

// The types of result.
var (
	Boolean = ResultType{types.BoolKind, "true or false"}
	Text    = ResultType{types.StringKind, "a string"}
	List    = ResultType{types.ListKind, "a list of strings"}
)

// CompileClaims checks that text is an expression over claims that can give the wanted type.
func CompileClaims(text string, want ResultType) (*ClaimsExpression, error) {
	env, err := claimsEnv()
	if err != nil {
		return nil, err
	}
	checked, err := check(env, text)
	if err != nil {
		return nil, err
	}
	if got := checked.OutputType(); got.Kind() != want.kind && got.Kind() != types.DynKind {
		return nil, errorAt(1, 0, "the expression gives %s, not %s", got, want.name)
	}
	program, err := planner{env: env, checked: checked, limit: claimsCostLimit, strict: true}.program()
	return &ClaimsExpression{program}, err
}

// evaluateAs runs an expression over Variables that have the field claims.
func evaluateAs[T any](e *ClaimsExpression, v Variables, want ResultType) (value T, err error) {
	result, _, err := e.program.Eval(v.values)
	if err != nil {
		if claim, missing := strings.CutPrefix(err.Error(), "no such key: "); missing { // CEL exports no type for it
			return value, NoClaimError(claim)
		}
		return value, fmt.Errorf("%.200s", err.Error())
	}
	native, err := result.ConvertToNative(reflect.TypeFor[T]())
	value, converted := native.(T)
	if err != nil || !converted {
		return value, fmt.Errorf("it gives %s, not %s", result.Type().TypeName(), want.name)
	}
	return value, nil
}

// Boolean runs an expression that was compiled for Boolean.
func (e *ClaimsExpression) Boolean(v Variables) (bool, error) { return evaluateAs[bool](e, v, Boolean) }

// Text runs an expression that was compiled for Text.
func (e *ClaimsExpression) Text(v Variables) (string, error) { return evaluateAs[string](e, v, Text) }

// List runs an expression that was compiled for List. It accepts one string too, which some providers send for a list of one.
func (e *ClaimsExpression) List(v Variables) ([]string, error) {
	list, err := evaluateAs[[]string](e, v, List)
	if err == nil {
		return list, nil
	}
	if single, notText := e.Text(v); notText == nil {
		return []string{single}, nil
	}
	return nil, err
}
