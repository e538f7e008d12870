package condition

// In CEL, values of different types are simply unequal, so facts.x.frozen != true would grant access when frozen is the string
// "true". This file makes such a comparison an error.

import (
	"cel.dev/cel-go/common/functions"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

func withoutMixedTypes(function string, run functions.FunctionOp) functions.FunctionOp {
	var mismatch func(a, b ref.Val) ref.Val
	switch function {
	case operators.Equals, operators.NotEquals:
		mismatch = mismatchOf
	case operators.In:
		mismatch = mismatchAmong
	case "sets.contains", "sets.equivalent", "sets.intersects", "hasOnly", "hasAny", "hasAll", "hasExactly":
		mismatch = func(a, b ref.Val) ref.Val {
			return firstOf(a, func(item ref.Val) ref.Val { return mismatchAmong(item, b) })
		}
	default:
		return run
	}
	return func(args ...ref.Val) ref.Val {
		if err := mismatch(args[0], args[1]); err != nil {
			return err
		}
		return run(args...)
	}
}

// mismatchOf returns an error value if the types of a and b cannot be compared, and otherwise nil.
func mismatchOf(a, b ref.Val) ref.Val {
	if a.Type().TypeName() == b.Type().TypeName() || isNumber(a) && isNumber(b) {
		return nil
	}
	return types.NewErr("no such overload: comparing %s with %s", a.Type().TypeName(), b.Type().TypeName())
}

func mismatchAmong(value, collection ref.Val) ref.Val {
	switch collection.(type) {
	case *nameList, *sortedMap:
		return mismatchOf(value, types.String(""))
	}
	return firstOf(collection, func(item ref.Val) ref.Val { return mismatchOf(value, item) })
}

// firstOf returns the first result that is not nil, over the items of a list.
func firstOf(value ref.Val, try func(item ref.Val) ref.Val) ref.Val {
	if list, ok := value.(traits.Lister); ok {
		for it := list.Iterator(); it.HasNext() == types.True; {
			if result := try(it.Next()); result != nil {
				return result
			}
		}
	}
	return nil
}

func isNumber(value ref.Val) bool {
	switch value.(type) {
	case types.Int, types.Uint, types.Double:
		return true
	}
	return false
}
