// Package listwatch lists and watches objects on an API server. Unlike client-go's informers, it does what revocation needs: it
// reports a watch that breaks or goes silent, keeps a working watch until the next is open, delivers a complete new list after
// every break, and retries an unreachable server quickly. It must not import the policy packages or the data plane.
package listwatch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/postern-dev/postern/internal/retry"
)

const (
	// Including the heartbeat's own watch, this gives a response from the server every 20 s.
	heartbeatPause = 20*time.Second - heartbeatLifetime
	// While heartbeats are throttled, bookmarks show that a watch works. They arrive once a minute.
	longestSilence = 90 * time.Second
	// A watch that has lasted this long resets the backoff.
	stableAfter = 5 * time.Second
)

// ErrSilent means that a watch did not fail, but the server stopped responding.
var ErrSilent = errors.New("the watch went silent")

// A Handler receives objects and their changes. Its methods are never called concurrently.
type Handler[V any] interface {
	// Listing is called before each list request.
	Listing()
	// Replace delivers the complete list of objects.
	Replace(items []V, version string)
	Update(item V, version string)
	Delete(item V, version string)
	// Progress reports that there were no other changes up to version.
	Progress(version string)
	// Broken reports that changes may be missed until the next Replace. Some may still be delivered before then.
	Broken(err error)
}

// An Object is a Kubernetes object, as a typed client returns it.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Client is the part of a typed client that a Watcher uses.
type Client[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// A Watcher follows the objects of type O, listed as L, that match a selector.
type Watcher[O Object, L runtime.Object, V any] struct {
	Resource string // for messages: "configmaps"
	Client   Client[L]
	Selector labels.Selector
	Fields   string // an optional field selector
	// Convert extracts what the handler needs, so that whole objects do not accumulate in memory during a list.
	Convert func(O) V
	// Relist, if set, requests a fresh list: each value received leads to Listing and then Replace.
	Relist <-chan struct{}
	// NeedsWatch withholds lists while watching is forbidden, so that the handler sees one lasting outage instead of many short ones.
	NeedsWatch bool
	// Log, if set, receives notable events that do not break the watch, such as throttling.
	Log logr.Logger
}

// A follower is a running Watcher.
type follower[O Object, L runtime.Object, V any] struct {
	Watcher[O, L, V]

	// Only Run's goroutine uses these.
	watch    *openWatch // nil while there is none
	mustList bool
	broken   bool // since the last list
	synced   bool // the handler has had a list

	mu          sync.Mutex // guards the fields below, and is held for each call of the handler
	handler     Handler[V]
	version     string                            // the handler has every change up to it
	lastContact time.Time                         // when the handler was last known to be up to date
	duringList  map[types.NamespacedName]entry[V] // the changes delivered during the current list, if any
}

// Run feeds the handler until ctx ends. No error ends it.
func (w Watcher[O, L, V]) Run(ctx context.Context, h Handler[V]) {
	w.Log = w.Log.WithValues("resource", w.Resource)
	f := &follower[O, L, V]{Watcher: w, handler: h, mustList: true}
	defer f.closeWatch()
	var backoff retry.Backoff
	var throttling retry.LogLimiter
	for ctx.Err() == nil {
		began := time.Now()
		err := f.step(ctx)
		if err == nil {
			f.pause(ctx, heartbeatPause)
			if time.Since(f.watch.opened) > stableAfter {
				backoff = retry.Backoff{}
			}
			continue
		}
		switch {
		case ctx.Err() != nil:
		case isThrottled(err) && f.watchWorks():
			if throttling.Allow(err) {
				w.Log.Info("throttled; the open watch is kept, so changes still arrive", "cause", err.Error())
			}
			f.pause(ctx, nextWait(&backoff, err, time.Since(began)))
		default:
			f.mustList, f.broken = true, true
			f.synced = f.synced && (!w.NeedsWatch || !apierrors.IsForbidden(err))
			f.locked(func() { h.Broken(err) })
			retry.Sleep(ctx, nextWait(&backoff, err, time.Since(began)))
		}
	}
}

// step makes the requests that are due. Unless it fails, there is a watch afterwards.
func (f *follower[O, L, V]) step(ctx context.Context) error {
	if f.watch != nil && !f.watchEnded() {
		err := f.stepWhileWatching(ctx)
		if !f.watchEnded() {
			return err
		}
	}
	if f.broken { // the watch may have ended long ago, so it is not resumed
		f.closeWatch()
	}
	if f.watch != nil {
		if err := f.resume(ctx); err != nil || !f.mustList {
			return err
		}
		return f.stepWhileWatching(ctx)
	}
	return f.relist(ctx)
}

// stepWhileWatching makes the requests that are due, and cancels them if the watch ends, so that its end is noticed at once.
func (f *follower[O, L, V]) stepWhileWatching(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watch := f.watch
	defer context.AfterFunc(watch.ended, func() {
		if !watch.closed.Load() {
			cancel(errWatchEnded)
		}
	})()
	if !f.mustList {
		if err := f.heartbeat(ctx); err != nil || !f.mustList {
			return err
		}
	}
	return f.relist(ctx)
}

// pause waits until the time has passed, the watch ends or a list is requested.
func (f *follower[O, L, V]) pause(ctx context.Context, wait time.Duration) {
	select {
	case <-time.After(wait):
	case <-f.watch.ended.Done():
	case <-f.Relist:
		f.mustList = true
	case <-ctx.Done():
	}
}

// nextWait returns the retry delay: at most 1.5 s for an unreachable server, and 1 to 10 s for an overloaded one.
func nextWait(backoff *retry.Backoff, err error, took time.Duration) time.Duration {
	if isThrottled(err) || isFromServer(err) && took > time.Second {
		return time.Second + 6*backoff.Next()
	}
	return backoff.Next()
}

func (f *follower[O, L, V]) watchEnded() bool { return f.watch != nil && f.watch.ended.Err() != nil }

func (f *follower[O, L, V]) watchWorks() bool {
	return f.watch != nil && !f.watchEnded() && f.silence() < longestSilence
}

func (f *follower[O, L, V]) silence() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Since(f.lastContact)
}

func (f *follower[O, L, V]) lastVersion() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.version
}

func (f *follower[O, L, V]) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}
