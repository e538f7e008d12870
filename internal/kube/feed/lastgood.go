package feed

import (
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// LastGood keeps plumbing up through a bad edit: a ConfigMap that turns invalid
// stays in force in its last valid form. One that has never been valid counts
// with whatever the parser could save of it.
type LastGood[T any] struct {
	InForce  map[string]T // by ConfigMap
	wasValid map[string]bool
}

// NewLastGood returns one that holds nothing.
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
