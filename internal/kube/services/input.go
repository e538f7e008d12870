package services

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/reload"
)

// forbiddenGrace is how long the API server must refuse requests before a namespace that was readable counts as unreadable. A server
// that is starting refuses them until it has loaded its Roles, and that must not cut a stream.
const forbiddenGrace = 10 * time.Second

// A setter puts an object into a table, or removes it if it is nil.
type setter[V any] func(*access.Table, service.Name, *V, access.Affected)

// An input is one resource in one namespace, or in all. It is a listwatch.Handler, and commits what it receives in batches.
type input[V any] struct {
	resource, namespace string
	kind                string // for the audit records of cuts
	serial              bool   // a batch is committed only when the streams of the one before it are decided
	state               *enforce.State
	feed                *enforce.Feed
	set                 setter[V]
	log                 logr.Logger
	loop                *reload.Loop

	// Only the handler's methods use these.
	known          map[service.Name]*V // nil until the first list, and while the resource is unreadable
	epoch          uint64
	forbiddenSince time.Time
	outage         listwatch.OutageLog

	mu      sync.Mutex // guards the fields below, which are the next batch
	changes map[service.Name]*V
	listed  enforce.Progress
	refusal string // why the resource is unreadable, or ""
}

func newInput[V any](state *enforce.State, resource, namespace string, log logr.Logger, set setter[V]) *input[V] {
	log = log.WithValues("kind", resource, "namespace", namespace)
	return &input[V]{
		resource: resource, namespace: namespace, state: state, feed: state.InputFeed(resource + "/" + namespace), set: set,
		log: log, loop: reload.NewLoop(), outage: listwatch.OutageLog{Log: log}, changes: map[service.Name]*V{},
	}
}

func (in *input[V]) run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	in.loop.Run(ctx, func() {
		if finish := in.commit(); in.serial {
			finish()
		} else {
			wg.Go(finish)
		}
	})
}

// commit applies the next batch, and returns a function that closes the streams that lost access.
func (in *input[V]) commit() (finish func()) {
	in.mu.Lock()
	changes, listed, refusal := in.changes, in.listed, in.refusal
	in.changes, in.listed = map[service.Name]*V{}, enforce.Progress{}
	in.mu.Unlock()
	if len(changes) == 0 && !listed.Listed {
		return func() {}
	}
	update := in.feed.Begin(listed)
	update.EditServices = func(table *access.Table, affectedBy func(string) access.Affected) {
		for name, value := range changes {
			in.set(table, name, value, affectedBy(in.kind+" "+name.String()))
		}
		if listed.Listed {
			unreadable := service.Unreadable{Namespace: in.namespace, Resource: in.resource, Cause: refusal}
			table.SetUnreadable(unreadable, affectedBy("the right to read "+in.resource+" in "+in.namespace))
		}
	}
	return in.state.Commit(update)
}

func (in *input[V]) Listing() { in.epoch = in.feed.Listing() }

func (in *input[V]) Replace(objects []object[V], _ string) {
	if in.known == nil && !in.forbiddenSince.IsZero() {
		in.log.Info("the namespace can be read now")
	}
	in.forbiddenSince = time.Time{}
	in.outage.Recovered()
	if in.known == nil {
		in.known = make(map[service.Name]*V, len(objects))
	}
	in.replace(objects, "")
}

// replace puts a whole list into the next batch. It finds the changes here, because the State is locked while they are applied.
func (in *input[V]) replace(objects []object[V], refusal string) {
	in.feed.Contact()
	in.mu.Lock()
	defer in.mu.Unlock()
	gone := maps.Clone(in.known)
	for _, o := range objects {
		delete(gone, o.name)
		in.put(o)
	}
	for name := range gone {
		in.put(object[V]{name: name})
	}
	in.listed, in.refusal = enforce.Progress{Listed: true, Epoch: in.epoch}, refusal
	in.loop.Kick()
}

// put adds an object to the next batch, if one of the fields that are kept has changed. The caller holds in.mu.
func (in *input[V]) put(o object[V]) {
	if reflect.DeepEqual(in.known[o.name], o.value) {
		return
	}
	in.changes[o.name] = o.value
	if o.value == nil {
		delete(in.known, o.name)
	} else {
		in.known[o.name] = o.value
	}
}

func (in *input[V]) Update(o object[V], _ string) {
	if in.known == nil { // a watch that was opened before the right was taken away still delivers
		return
	}
	in.feed.Contact()
	in.mu.Lock()
	defer in.mu.Unlock()
	in.put(o)
	in.loop.Kick()
}

func (in *input[V]) Delete(o object[V], version string) { in.Update(object[V]{name: o.name}, version) }

func (in *input[V]) Progress(string) { in.feed.Contact() }

// Broken keeps the last known objects in force, unless the gateway lacks the right to read them. That counts as an answer, so that
// everything else works.
func (in *input[V]) Broken(err error) {
	forbidden := apierrors.IsForbidden(err)
	first := in.forbiddenSince.IsZero()
	if forbidden && first {
		in.forbiddenSince = time.Now()
	} else if !forbidden && in.known != nil {
		in.forbiddenSince = time.Time{}
	}
	if !forbidden || in.known != nil && time.Since(in.forbiddenSince) < forbiddenGrace {
		in.feed.Broken(err, errors.Is(err, listwatch.ErrSilent))
		in.outage.Broken(err)
		return
	}
	if first || in.known != nil {
		in.logUnreadable(err)
	}
	in.replace(nil, fmt.Sprintf("%.400s", err))
	in.known = nil
}

// logUnreadable logs an error only for a namespace that was asked for. The gateway's own is followed only if it has the rights.
func (in *input[V]) logUnreadable(err error) {
	const message = "the namespace's Services are known by name only, for lack of rights (see manifests/service-rights)"
	if slices.Contains(in.state.Table().Scope().Required, in.namespace) {
		in.log.Error(err, message)
	} else {
		in.log.Info(message)
	}
}
