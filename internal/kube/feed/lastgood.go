package feed

import (
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// LastGood keeps rules and imports working through a bad edit: when a ConfigMap becomes invalid, its last valid form stays in
// force. If it has never been valid, the parts that could be parsed are used.
type LastGood[T any] struct {
	InForce  map[string]T // by ConfigMap
	wasValid map[string]bool
}

// NewLastGood returns an empty LastGood.
func NewLastGood[T any]() *LastGood[T] {
	return &LastGood[T]{InForce: map[string]T{}, wasValid: map[string]bool{}}
}

// Apply updates InForce with the part of each item that pick returns.
func (l *LastGood[T]) Apply(batch Batch, pick func(*catalog.Item) T) Problems {
	problems := Problems{}
	for name, item := range batch {
		switch valid := !configmap.Invalid(item.Problems); {
		case item.Gone:
			delete(l.InForce, name)
			delete(l.wasValid, name)
		case valid || !l.wasValid[name]:
			l.InForce[name], l.wasValid[name] = pick(item), valid
		default:
			problems[name] = []configmap.Problem{{ConfigMap: name, Warning: true, Cause: "its last valid form stays in force"}}
		}
	}
	return problems
}
