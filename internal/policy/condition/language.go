// Package condition evaluates CEL: the conditions on grants, the facts that they read, and the queries of extensions. It does no
// I/O, reads no clock, and must not import a Kubernetes client or the data plane.
package condition

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/ext"
)

const longestExpression = 4096

func newEnv(variables ...cel.EnvOption) (*cel.Env, error) {
	return cel.NewEnv(slices.Concat(variables, []cel.EnvOption{
		ext.Network(), ext.Strings(), ext.Sets(), ext.Lists(), cel.OptionalTypes(),
		cel.CrossTypeNumericComparisons(true), cel.DefaultUTCTimeZone(true), cel.ParserExpressionSizeLimit(longestExpression),
		cel.ASTValidators(cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals(), cel.ValidateRegexLiterals()),
	})...)
}

// check compiles an expression. It returns only the first error, with its position.
func check(env *cel.Env, text string) (*cel.Ast, error) {
	checked, issues := env.Compile(text)
	if issues.Err() == nil {
		return checked, nil
	}
	first := issues.Errors()[0]
	message := strings.TrimSuffix(first.Message, " (in container '')")
	if first.Location.Line() < 1 {
		return nil, errors.New(message)
	}
	return nil, errorAt(first.Location.Line(), first.Location.Column(), "%.300s", message)
}

func errorAt(line, column int, format string, args ...any) error {
	place := fmt.Sprintf("column %d", column+1)
	if line > 1 {
		place = fmt.Sprintf("line %d of the expression, %s", line, place)
	}
	return fmt.Errorf("%s: %s", place, fmt.Sprintf(format, args...))
}
