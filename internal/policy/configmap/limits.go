package configmap

import "cmp"

// Limits bound what one ConfigMap can cost. A zero field has its default.
type Limits struct {
	// Values and Depth are those of one YAML text, with its aliases expanded.
	Values int `json:"values,omitempty"`
	Depth  int `json:"depth,omitempty"`
	// Hops are those at one end of a rule.
	Hops int `json:"hops,omitempty"`
}

// OrDefaults fills in the zero fields.
func (l Limits) OrDefaults() Limits {
	return Limits{Values: cmp.Or(l.Values, 500_000), Depth: cmp.Or(l.Depth, 32), Hops: cmp.Or(l.Hops, 8)}
}
