// Package extension builds programs that publish facts, which conditions on grants
// then read. An extension talks only to the API server, so its facts reach every
// replica and outlast restarts.
//
// It reconciles policies: the ConfigMaps that its selector matches. The policy NAME
// has the ConfigMap facts-NAME, which is facts.NAME in CEL, and which also holds the
// policy's Accepted and Enforced conditions. There are no finalizers: if the extension
// dies, its facts go stale, and access that rests on them closes.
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

// A Reconciler works out the facts of one policy. If it returns nil, what it added
// replaces the policy's facts, in one write. If it fails, they stay as they were until
// they go stale, and it is run again, with backoff; but see [Invalid].
//
// It never runs twice at once for one policy.
type Reconciler func(ctx context.Context, r *Request) (Result, error)

// A Result says what is to follow a reconciliation.
type Result struct {
	// RequeueAfter, if set, has the Reconciler run again after so long, and only its
	// runs renew the facts. If not, they are renewed for as long as the extension is in
	// touch with the API server and with all that it Watches.
	RequeueAfter time.Duration
	// ValidFor is how long the facts hold unless renewed: two seconds or more. The
	// default is five minutes, or three times RequeueAfter if that is longer.
	ValidFor time.Duration
}

// withDefaults also keeps times that are too short from making a hot loop.
func (r Result) withDefaults() Result {
	const defaultValidFor, shortestValidFor = 5 * time.Minute, 2 * time.Second // valid_until is in whole seconds
	r.RequeueAfter = max(r.RequeueAfter, 0)
	r.ValidFor = max(cmp.Or(r.ValidFor, max(defaultValidFor, 3*r.RequeueAfter)), shortestValidFor)
	return r
}

// A Builder gathers what an extension is made of.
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

// Watches has every policy reconciled when one of the objects changes.
func (b *Builder) Watches(objects Source) *Builder {
	b.watched = append(b.watched, objects)
	return b
}

// Owns has a policy reconciled when an object that [ReconcileObject] made for it changes.
func (b *Builder) Owns(objects Source) *Builder {
	b.owned = append(b.owned, objects)
	return b
}

// WithReconciler sets the Reconciler.
func (b *Builder) WithReconciler(reconciler Reconciler) *Builder {
	b.reconciler = reconciler
	return b
}

// Build checks what was gathered.
func (b *Builder) Build() (*Controller, error) {
	selector, err := labels.Parse(b.selector)
	switch {
	case b.name == "" || validation.IsValidLabelValue(b.name) != nil:
		return nil, fmt.Errorf("%q cannot name an extension, as it is no label value", b.name)
	case b.conf.Clientset == nil || b.conf.Namespace == "":
		return nil, errors.New("an extension needs a Clientset and a Namespace")
	case validation.IsQualifiedName(b.conf.LabelKey) != nil:
		return nil, fmt.Errorf("%q is no label key", b.conf.LabelKey)
	case err != nil:
		return nil, fmt.Errorf("the selector of policies: %w", err)
	case selector.Empty():
		return nil, errors.New("an extension needs For, with a label selector")
	case b.reconciler == nil:
		return nil, errors.New("an extension needs WithReconciler")
	}
	return newController(*b, selector), nil
}
