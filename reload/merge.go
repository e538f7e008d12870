package reload

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
)

// Merge returns the fragments of all lists compacted, de-duplicated and sorted,
// so that the result depends on neither the order nor the layout of its input.
func Merge(lists ...[]json.RawMessage) ([]json.RawMessage, error) {
	merged := []json.RawMessage{}
	for i, list := range lists {
		for j, fragment := range list {
			var compact bytes.Buffer
			if err := json.Compact(&compact, fragment); err != nil {
				return nil, fmt.Errorf("list %d, fragment %d: %w", i, j, err)
			}
			merged = append(merged, compact.Bytes())
		}
	}
	slices.SortFunc(merged, func(a, b json.RawMessage) int { return bytes.Compare(a, b) })
	return slices.CompactFunc(merged, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }), nil
}
