package extension

import (
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/condition"
)

// A Request is one run of a Reconciler. Use it from one goroutine, and only until the
// Reconciler returns.
type Request struct {
	// Policy is a copy of the ConfigMap to reconcile.
	Policy *corev1.ConfigMap

	controller    *Controller
	facts         map[string]json.RawMessage
	cleared       bool
	subscriptions []subscription
}

// AddDataTo publishes a value, encoded by encoding/json, as facts.POLICY.BINDING.
func AddDataTo[T any](r *Request, binding string, value T) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("the fact %s: %w", binding, err)
	}
	if r.facts == nil {
		r.facts = map[string]json.RawMessage{}
	}
	r.facts[binding] = encoded
	return nil
}

// ClearPolicy withdraws the policy's facts when the Reconciler returns, even if it fails. The facts of a deleted policy are
// withdrawn automatically.
func ClearPolicy(r *Request) { r.facts, r.cleared = nil, true }

// Resolve evaluates a CEL expression over the namespace's users, grants, rules, imports
// and facts, and decodes the result as encoding/json would. With subscribe, the
// Reconciler runs again when the result changes.
func Resolve[T any](r *Request, expression string, subscribe bool) (value T, err error) {
	query, err := condition.NewQuery(expression, resolverVariables...)
	if err != nil {
		return value, Invalid(err)
	}
	result, generation, err := r.controller.resolver.resolve(query)
	if subscribe {
		r.subscriptions = append(r.subscriptions, subscription{query, result, generation})
	}
	if err == nil {
		err = json.Unmarshal(result, &value)
	}
	return value, err
}

// A Picker is a CEL expression over one JSON value.
type Picker[T any] struct {
	variable string
	query    *condition.Query
}

// NewPicker compiles an expression in which variable stands for the value.
func NewPicker[T any](expression, variable string) (Picker[T], error) {
	query, err := condition.NewQuery(expression, variable)
	return Picker[T]{variable, query}, err
}

// Pick evaluates the expression, and decodes the result as encoding/json would.
func (p Picker[T]) Pick(from json.RawMessage) (value T, err error) {
	object, err := json.Marshal(map[string]json.RawMessage{p.variable: from})
	if err != nil {
		return value, err
	}
	variables, err := condition.NewVariables(object)
	if err != nil {
		return value, err
	}
	result, err := p.query.Run(variables)
	if err == nil {
		err = json.Unmarshal(result, &value)
	}
	return value, err
}

// Invalid marks an error as a mistake in the policy. If a Reconciler returns it, the facts are withdrawn, the policy is not
// Accepted, and the run is not retried.
func Invalid(err error) error {
	if err == nil {
		return nil
	}
	return invalidError{err}
}

type invalidError struct{ error }

func (e invalidError) Unwrap() error { return e.error }

func isInvalid(err error) bool { return errors.As(err, new(invalidError)) }
