package feed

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
	"github.com/postern-dev/postern/internal/retry"
	"github.com/postern-dev/postern/reload"
)

// forbiddenGrace is how long the API server must refuse requests before objects that were readable count as unreadable. A server that is
// starting refuses them until it has loaded its Roles, and that must not cut a stream.
const forbiddenGrace = 10 * time.Second

// An Object is what an Input keeps of a Kubernetes object. A nil Value stands for one that the table does not need.
type Object[K comparable, V any] struct {
	Name  K
	Value *V
}

// InputConfig configures an Input.
type InputConfig[K comparable, V any] struct {
	// Name identifies the input in the metrics and in a replica's report.
	Name  string
	State *enforce.State
	Log   logr.Logger
	// Set puts an object into a table, or removes it if it is nil. Cause names the object in the audit records of cuts.
	Set   func(*access.Table, K, *V, access.Affected)
	Cause func(K) string
	// SetForbidden, if set, tells the table why the objects may not be read, or "" if they may.
	SetForbidden func(table *access.Table, cause string, affected access.Affected)
	// Forbidden, if set, is called when the objects become unreadable for lack of rights.
	Forbidden func(error)
	// Gap, if set, is for objects that change very often. A batch then waits until the streams of the one before it are decided, and for
	// this long after that.
	Gap time.Duration
	// Awaited, if set, reports whether a command may be waiting for a change. Only the versions of such changes are reported, because each
	// new version makes the replica write its Lease.
	Awaited func(now *V) bool
	// Changed, if set, is called after a change is in force for new requests. The first list calls it too.
	Changed func(name K, was, now *V)
}

// An Input feeds the State's table with objects that are not ConfigMaps. It is a listwatch.Handler, and commits what it receives
// in batches.
type Input[K comparable, V any] struct {
	conf InputConfig[K, V]
	feed *enforce.Feed
	loop *reload.Loop

	// Only the handler's methods use these.
	readable       bool // since the first list
	epoch          uint64
	forbiddenSince time.Time
	outage         listwatch.OutageLog

	mu    sync.Mutex // guards the fields below
	known map[K]*V
	next  inputBatch[K, V]
}

type inputBatch[K comparable, V any] struct {
	changes   map[K]change[V]
	progress  enforce.Progress
	forbidden string // of a batch that is a whole list
}

type change[V any] struct{ was, now *V }

// NewInput returns an Input, and makes the State wait for it.
func NewInput[K comparable, V any](conf InputConfig[K, V]) *Input[K, V] {
	return &Input[K, V]{
		conf: conf, feed: conf.State.InputFeed(conf.Name), loop: reload.NewLoop(), outage: listwatch.OutageLog{Log: conf.Log},
		known: map[K]*V{}, next: inputBatch[K, V]{changes: map[K]change[V]{}},
	}
}

// Relist receives the State's requests for a fresh list.
func (in *Input[K, V]) Relist() <-chan struct{} { return in.feed.Relist }

// Get returns an object as it was last received, or nil.
func (in *Input[K, V]) Get(name K) *V {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.known[name]
}

// All returns the objects as they were last received, in no particular order.
func (in *Input[K, V]) All() []*V {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.AppendSeq(make([]*V, 0, len(in.known)), maps.Values(in.known))
}

// Run commits batches until ctx ends.
func (in *Input[K, V]) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	in.loop.Run(ctx, func() {
		in.mu.Lock()
		batch := in.next
		in.next = inputBatch[K, V]{changes: map[K]change[V]{}}
		in.mu.Unlock()
		if len(batch.changes) == 0 && batch.progress == (enforce.Progress{}) {
			return
		}
		if closeRevoked := in.commit(batch); in.conf.Gap > 0 {
			closeRevoked()
			retry.Sleep(ctx, in.conf.Gap)
		} else {
			wg.Go(closeRevoked)
		}
		for name, c := range batch.changes {
			if in.conf.Changed != nil {
				in.conf.Changed(name, c.was, c.now)
			}
		}
	})
}

func (in *Input[K, V]) commit(batch inputBatch[K, V]) (closeRevoked func()) {
	update := in.feed.Begin(batch.progress)
	update.EditObjects = func(table *access.Table, affectedBy func(string) access.Affected) {
		for name, c := range batch.changes {
			in.conf.Set(table, name, c.now, affectedBy(in.conf.Cause(name)))
		}
		if batch.progress.Listed && in.conf.SetForbidden != nil {
			in.conf.SetForbidden(table, batch.forbidden, affectedBy("the right to read "+in.conf.Name))
		}
	}
	return in.conf.State.Commit(update)
}

// Listing implements listwatch.Handler.
func (in *Input[K, V]) Listing() { in.epoch = in.feed.Listing() }

// Replace implements listwatch.Handler.
func (in *Input[K, V]) Replace(objects []Object[K, V], version string) {
	if !in.readable && !in.forbiddenSince.IsZero() {
		in.conf.Log.Info("the gateway may read them now")
	}
	in.readable, in.forbiddenSince = true, time.Time{}
	in.outage.Recovered()
	in.replace(objects, version, "")
}

// replace puts a whole list into the next batch. It finds the changes here, because the State is locked while they are applied.
func (in *Input[K, V]) replace(objects []Object[K, V], version, forbidden string) {
	in.feed.Contact()
	in.mu.Lock()
	defer in.mu.Unlock()
	gone := maps.Clone(in.known)
	for _, o := range objects {
		delete(gone, o.Name)
		in.put(o)
	}
	for name := range gone {
		in.put(Object[K, V]{Name: name})
	}
	in.next.progress, in.next.forbidden = enforce.Progress{Listed: true, Epoch: in.epoch}, forbidden
	if in.conf.Awaited != nil {
		in.next.progress.Version = version
	}
	in.loop.Kick()
}

// put adds an object to the next batch, if one of the fields that are kept has changed. The caller holds in.mu.
func (in *Input[K, V]) put(o Object[K, V]) {
	was := in.known[o.Name]
	if reflect.DeepEqual(was, o.Value) {
		return
	}
	if pending, exists := in.next.changes[o.Name]; exists {
		was = pending.was
	}
	in.next.changes[o.Name] = change[V]{was, o.Value}
	if o.Value == nil {
		delete(in.known, o.Name)
	} else {
		in.known[o.Name] = o.Value
	}
}

// Update implements listwatch.Handler.
func (in *Input[K, V]) Update(o Object[K, V], version string) {
	if !in.readable { // a watch that was opened before the right was taken away still delivers
		return
	}
	in.feed.Contact()
	in.mu.Lock()
	defer in.mu.Unlock()
	in.put(o)
	if in.conf.Awaited != nil && in.conf.Awaited(o.Value) {
		in.next.progress.Version = version
	}
	in.loop.Kick()
}

// Delete implements listwatch.Handler.
func (in *Input[K, V]) Delete(o Object[K, V], version string) {
	in.Update(Object[K, V]{Name: o.Name}, version)
}

// Progress implements listwatch.Handler.
func (in *Input[K, V]) Progress(string) { in.feed.Contact() }

// Broken implements listwatch.Handler. The last known objects stay in force, unless the gateway lacks the right to read them. That counts
// as an empty list, so that everything else works.
func (in *Input[K, V]) Broken(err error) {
	forbidden, first := apierrors.IsForbidden(err), in.forbiddenSince.IsZero()
	if forbidden && first {
		in.forbiddenSince = time.Now()
	} else if !forbidden && in.readable {
		in.forbiddenSince = time.Time{}
	}
	if !forbidden || in.readable && time.Since(in.forbiddenSince) < forbiddenGrace {
		in.feed.Broken(err, errors.Is(err, listwatch.ErrSilent))
		in.outage.Broken(err)
		return
	}
	if (first || in.readable) && in.conf.Forbidden != nil {
		in.conf.Forbidden(err)
	}
	in.readable = false
	in.replace(nil, "", fmt.Sprintf("%.400s", err))
}
