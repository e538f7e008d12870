package condition

import (
	"maps"
	"slices"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// A nameList is a list of strings with an index, so that a search takes one step at any length.
type nameList struct {
	traits.Lister
	names map[types.String]bool
}

func (l *nameList) Contains(value ref.Val) ref.Val {
	name, ok := value.(types.String)
	return types.Bool(ok && l.names[name])
}

func (l *nameList) IsZeroValue() bool { return false }

func newList(items []ref.Val) ref.Val {
	list := types.NewRefValList(types.DefaultTypeAdapter, items)
	if len(items) == 0 || slices.ContainsFunc(items, func(item ref.Val) bool { return item.Type() != types.StringType }) {
		return list
	}
	names := make(map[types.String]bool, len(items))
	for _, item := range items {
		names[item.(types.String)] = true
	}
	return &nameList{list, names}
}

// A sortedMap gives its keys in order, so that an expression has the same result each time.
type sortedMap struct {
	traits.Mapper
	keys traits.Lister
}

func (m *sortedMap) Iterator() traits.Iterator { return m.keys.Iterator() }

func (m *sortedMap) IsZeroValue() bool { return m.Size() == types.IntZero }

func newMap(fields map[string]ref.Val) ref.Val {
	byKey := make(map[ref.Val]ref.Val, len(fields))
	for key, value := range fields {
		byKey[types.String(key)] = value
	}
	keys := types.NewStringList(types.DefaultTypeAdapter, slices.Sorted(maps.Keys(fields)))
	return &sortedMap{types.NewRefValMap(types.DefaultTypeAdapter, byKey), keys}
}
