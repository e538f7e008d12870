// Package extension builds programs that publish facts, which the conditions of grants read. An extension talks only to the API
// server, so its facts reach every replica and survive restarts.
//
// It reconciles policies, which are the ConfigMaps that its selector matches. The facts of the policy NAME go into the ConfigMap
// facts-NAME, which is facts.NAME in CEL, and which also holds the policy's Accepted and Enforced conditions. There are no
// finalizers: if the extension stops, its facts go stale, and the access that depends on them ends.
package extension

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

// Config says where an extension runs.
type Config struct {
	Clientset kubernetes.Interface
	Namespace string
	Logger    logr.Logger
	// LabelKey is the gateway's. The default is postern.dev/config.
	LabelKey string
}

// A Reconciler computes the facts of one policy. If it returns nil, the data that it added replaces the policy's facts in one write.
// If it fails, the facts stay until they go stale, and it is retried with backoff, unless the error is [Invalid].
//
// It never runs twice at once for one policy.
type Reconciler func(ctx context.Context, r *Request) (Result, error)

// A Result says what happens after a reconciliation.
type Result struct {
	// RequeueAfter, if set, runs the Reconciler again after this delay, and then only its runs renew the facts. Otherwise the facts
	// are renewed as long as all of the extension's watches work.
	RequeueAfter time.Duration
	// ValidFor is how long the facts are valid unless renewed, and is at least two seconds. The default is five minutes, or three
	// times RequeueAfter if that is longer.
	ValidFor time.Duration
}

// withDefaults also raises durations that are so short that they would cause a busy loop.
func (r Result) withDefaults() Result {
	const defaultValidFor, shortestValidFor = 5 * time.Minute, 2 * time.Second // valid_until is in whole seconds
	r.RequeueAfter = max(r.RequeueAfter, 0)
	r.ValidFor = max(cmp.Or(r.ValidFor, max(defaultValidFor, 3*r.RequeueAfter)), shortestValidFor)
	return r
}

// A Builder collects the parts of an extension.
type Builder struct {
	name       string
	conf       Config
	selector   string
	watched    []Source
	owned      []Source
	reconciler Reconciler
}

// NewBuilder starts an extension. Its name marks the facts that it writes.
func NewBuilder(name string, conf Config) *Builder {
	conf.LabelKey = cmp.Or(conf.LabelKey, configmap.DefaultLabelKey)
	return &Builder{name: name, conf: conf}
}

// For sets the label selector of the policies.
func (b *Builder) For(labelSelector string) *Builder {
	b.selector = labelSelector
	return b
}

// Watches reconciles every policy when one of the objects changes.
func (b *Builder) Watches(objects Source) *Builder {
	b.watched = append(b.watched, objects)
	return b
}

// Owns reconciles a policy when an object that [ReconcileObject] created for it changes.
func (b *Builder) Owns(objects Source) *Builder {
	b.owned = append(b.owned, objects)
	return b
}

// WithReconciler sets the Reconciler.
func (b *Builder) WithReconciler(reconciler Reconciler) *Builder {
	b.reconciler = reconciler
	return b
}

// Build validates the configuration and returns the Controller.
func (b *Builder) Build() (*Controller, error) {
	selector, err := labels.Parse(b.selector)
	switch {
	case b.name == "" || validation.IsValidLabelValue(b.name) != nil:
		return nil, fmt.Errorf("%q cannot name an extension, because it is not a valid label value", b.name)
	case b.conf.Clientset == nil || b.conf.Namespace == "":
		return nil, errors.New("an extension needs a Clientset and a Namespace")
	case validation.IsQualifiedName(b.conf.LabelKey) != nil:
		return nil, fmt.Errorf("%q is not a valid label key", b.conf.LabelKey)
	case err != nil:
		return nil, fmt.Errorf("the selector of policies: %w", err)
	case selector.Empty():
		return nil, errors.New("an extension needs For, with a label selector")
	case b.reconciler == nil:
		return nil, errors.New("an extension needs WithReconciler")
	}
	return newController(*b, selector), nil
}
