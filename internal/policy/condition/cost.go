package condition

// This file computes the cost of each call before it runs. CEL's own tracker charges afterwards, when the memory is already
// allocated. It also does not look inside lists, and counts most calls on facts as one step.

import (
	"math/bits"
	"strings"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

const bytesPerStep = 16

// A price returns the cost of a call in steps. It may stop counting once it is over the limit.
type price func(args []ref.Val, limit int64) int64

func priceOf(function string) price {
	switch function {
	case "size", "dyn", "type", "first", "last", "hasValue", "value", "optional.of":
		return priceOfText
	case operators.Equals, operators.NotEquals:
		return func(args []ref.Val, limit int64) int64 {
			if isScalar(args[0]) || isScalar(args[1]) {
				return priceOfText(args, limit)
			}
			return priceOfReading(args, limit)
		}
	case operators.Add:
		return func(args []ref.Val, limit int64) int64 {
			if _, inPlace := args[0].(traits.MutableLister); inPlace { // map and filter build their results in place
				return 1 + items(args[1])
			}
			return priceOfText(args, limit) + items(args[0]) + items(args[1])
		}
	case operators.In:
		return func(args []ref.Val, limit int64) int64 {
			switch args[1].(type) {
			case *nameList, traits.Mapper:
				return weigh(args[0], limit)
			}
			return weigh(args[0], limit) * (1 + items(args[1]))
		}
	case "indexOf", "lastIndexOf", "sets.contains", "sets.equivalent", "sets.intersects", "hasOnly", "hasAny", "hasAll", "hasExactly":
		return func(args []ref.Val, limit int64) int64 { return weigh(args[0], limit) * weigh(args[1], limit) }
	case "distinct":
		return func(args []ref.Val, limit int64) int64 { return weigh(args[0], limit) * (1 + items(args[0])/2) }
	case "sort", "@sortByAssociatedKeys":
		return func(args []ref.Val, limit int64) int64 {
			return priceOfReading(args, limit) * int64(1+bits.Len64(uint64(items(args[0]))))
		}
	case "lists.range":
		return func(args []ref.Val, _ int64) int64 {
			count, _ := args[0].(types.Int)
			return max(1, int64(count))
		}
	case "split", "replace":
		return func(args []ref.Val, limit int64) int64 {
			pieces := int64(strings.Count(textOf(args[0]), textOf(args[1])))
			return priceOfText(args, limit) + pieces*weigh(args[len(args)-1], limit)
		}
	case "join":
		return func(args []ref.Val, limit int64) int64 {
			return priceOfReading(args, limit) + items(args[0])*priceOfText(args[1:], limit)
		}
	}
	return priceOfReading
}

// priceOfReading is for a function that reads all of its arguments once.
func priceOfReading(args []ref.Val, limit int64) (steps int64) {
	for _, arg := range args {
		steps += weigh(arg, limit)
	}
	return steps
}

// priceOfText is for a function that does not look inside lists and maps.
func priceOfText(args []ref.Val, _ int64) int64 {
	length := 0
	for _, arg := range args {
		data, _ := arg.(types.Bytes)
		length += len(data) + len(textOf(arg))
	}
	return 1 + int64(length/bytesPerStep)
}

// weigh returns the cost of reading a value. It counts a part each time it appears, because nesting [a, a] is cheap to build and
// very expensive to read.
func weigh(value ref.Val, limit int64) int64 {
	if optional, ok := value.(*types.Optional); ok && optional.HasValue() {
		return 1 + weigh(optional.GetValue(), limit)
	}
	parts, ok := value.(traits.Iterable)
	if !ok {
		return priceOfText([]ref.Val{value}, limit)
	}
	steps := int64(1)
	fields, isMap := value.(traits.Mapper)
	for it := parts.Iterator(); steps <= limit && it.HasNext() == types.True; {
		part := it.Next()
		if steps += weigh(part, limit-steps); isMap {
			steps += weigh(fields.Get(part), limit-steps)
		}
	}
	return steps
}

func isScalar(value ref.Val) bool {
	switch value.(type) {
	case traits.Iterable, *types.Optional:
		return false
	}
	return true
}

func items(value ref.Val) int64 {
	if list, ok := value.(traits.Lister); ok {
		return int64(list.Size().(types.Int))
	}
	return 0
}

func textOf(value ref.Val) string {
	text, _ := value.(types.String)
	return string(text)
}
