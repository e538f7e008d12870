package condition

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"slices"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/common/functions"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"
)

// A planner replaces each call in a program with a prepaidCall.
type planner struct {
	env     *cel.Env
	checked *cel.Ast
	limit   int64
	// strict makes it an error to compare values of different types.
	strict bool
}

func (p planner) program() (cel.Program, error) {
	return p.env.Program(p.checked, cel.CustomDecoratorV2(p.plan), cel.EvalOptions(cel.OptOptimize), cel.CostLimit(uint64(p.limit)),
		cel.CostTrackerOptions(cost.OverloadTracker(payment{}.OverloadID(), func(_ []ref.Val, steps ref.Val) *uint64 {
			return new(uint64(steps.(types.Int)))
		})))
}

func (p planner) plan(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	call, ok := node.(interpreter.InterpretableCall)
	if !ok {
		return node, nil
	}
	name, args := call.Function(), call.Args()
	prepaid := &prepaidCall{id: call.ID(), args: args, limit: p.limit, price: priceOf(name), run: p.implementation(name)}
	if prepaid.run == nil {
		return node, nil
	}
	var err error
	switch last, isLiteral := lastLiteral(args); {
	case name == "matches":
		err = prepaid.match(last)
	case slices.Contains(zonedFunctions, name) && len(args) == 2:
		if prepaid.run = inZone(prepaid.run); isLiteral {
			_, err = loadZone(textOf(last))
		}
	case slices.Contains([]string{"ip", "cidr", "duration", "timestamp"}, name) && len(args) == 1 && isLiteral:
		if value := prepaid.run(last); !types.IsError(value) {
			return interpreter.NewConstValue(call.ID(), value), nil
		}
	case p.strict && last != types.NullValue:
		prepaid.run = withoutMixedTypes(name, prepaid.run)
	}
	if err != nil {
		at := p.checked.NativeRep().SourceInfo().GetStartLocation(args[len(args)-1].ID())
		return nil, errorAt(at.Line(), at.Column(), "%v", err)
	}
	return prepaid, nil
}

func lastLiteral(args []interpreter.InterpretableV2) (ref.Val, bool) {
	if len(args) > 0 {
		if literal, ok := args[len(args)-1].(interpreter.InterpretableConst); ok {
			return literal.Value(), true
		}
	}
	return nil, false
}

// implementation returns nil for a function that CEL must run itself because it accepts errors as arguments.
func (p planner) implementation(name string) functions.FunctionOp {
	switch name {
	case operators.Equals:
		return func(args ...ref.Val) ref.Val { return types.Equal(args[0], args[1]) }
	case operators.NotEquals:
		return func(args ...ref.Val) ref.Val { return types.Bool(types.Equal(args[0], args[1]) != types.True) }
	}
	bindings, _ := p.env.Functions()[name].Bindings() // CEL has bound them already
	i := slices.IndexFunc(bindings, func(o *functions.Overload) bool { return o.Operator == name && !o.NonStrict })
	if i < 0 {
		return nil
	}
	bound := bindings[i]
	return func(args ...ref.Val) ref.Val {
		switch {
		case bound.OperandTrait != 0 && !args[0].Type().HasTrait(bound.OperandTrait):
		case len(args) == 1 && bound.Unary != nil:
			return bound.Unary(args[0])
		case len(args) == 2 && bound.Binary != nil:
			return bound.Binary(args[0], args[1])
		case bound.Function != nil:
			return bound.Function(args...)
		}
		return types.NewErr("no such overload: %s", name)
	}
}

// A prepaidCall is charged before it runs, and runs only if its price is within the remaining cost limit.
type prepaidCall struct {
	id    int64
	args  []interpreter.InterpretableV2
	limit int64
	price price
	run   functions.FunctionOp
}

func (c *prepaidCall) ID() int64 { return c.id }

func (c *prepaidCall) Eval(variables interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(variables, c.Exec)
}

func (c *prepaidCall) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	args := make([]ref.Val, len(c.args))
	for i, arg := range c.args {
		if args[i] = arg.Exec(frame); types.IsError(args[i]) {
			return args[i]
		}
	}
	frame.CostTracker().EvalZeroArity(frame, c.id, payment{}, types.Int(c.price(args, c.limit)))
	return c.run(args...)
}

// match accepts only a literal pattern, because even a short one can be slow to compile.
func (c *prepaidCall) match(literal ref.Val) error {
	pattern, ok := literal.(types.String)
	if !ok {
		return errors.New("a pattern must be written out in the expression")
	}
	compiled, err := regexp.Compile(string(pattern))
	if err != nil {
		return err
	}
	parsed, _ := syntax.Parse(string(pattern), syntax.Perl) // it has just compiled
	machine, _ := syntax.Compile(parsed.Simplify())
	states := int64(len(machine.Inst))
	c.price = func(args []ref.Val, limit int64) int64 { return priceOfText(args[:1], limit) * states }
	c.run = func(args ...ref.Val) ref.Val {
		if text, ok := args[0].(types.String); ok {
			return types.Bool(compiled.MatchString(string(text)))
		}
		return types.NewErr("no such overload: matches")
	}
	return nil
}

// A payment is a dummy call whose result is its cost. CEL's tracker offers no other way to add a charge.
type payment struct{}

func (payment) Function() string   { return "payment" }
func (payment) OverloadID() string { return "payment" }
