// Package listwatch is postern's one way to follow objects on an API server. It differs from
// client-go's informers in what revocation needs: it tells when a watch breaks or goes silent,
// it keeps a working watch until the next one is open, it lists afresh after every break and
// hands the list over whole, and it keeps retrying a server that is away quickly.
package listwatch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/postern-dev/postern/internal/retry"
)

const (
	// With the heartbeat's own watch, the server is heard from every 20 s.
	heartbeatPause = 20*time.Second - heartbeatLifetime
	// While heartbeats are throttled, a watch counts as working by its bookmarks, which come once a minute.
	longestSilence = 90 * time.Second
	// A watch that has lasted this long resets the backoff.
	stableAfter = 5 * time.Second
)

// ErrSilent is the break of a watch that neither failed nor was heard from.
var ErrSilent = errors.New("the watch went silent")

// A Handler learns about objects, from one goroutine at a time.
type Handler[V any] interface {
	// Listing comes before each list is asked for.
	Listing()
	// Replace gives all the objects that there are.
	Replace(items []V, version string)
	Update(item V, version string)
	Delete(item V, version string)
	// Progress tells that nothing else has happened up to version.
	Progress(version string)
	// Broken tells that changes may go unseen until the next Replace. Some may still be delivered before that.
	Broken(err error)
}

// An Object is one that a typed client returns.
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
	// Convert keeps what the handler needs, so that lists of whole objects never pile up.
	Convert func(O) V
	// Relist, if set, asks for a fresh list: a receive leads to Listing, and then to Replace.
	Relist <-chan struct{}
	// Log, if set, gets what is worth knowing but is no break, such as throttling.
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

	mu         sync.Mutex // guards the fields below, and is held for each call of the handler
	handler    Handler[V]
	version    string                            // the handler has every change up to it
	heard      time.Time                         // when the handler was last known to be up to date
	duringList map[types.NamespacedName]entry[V] // the changes delivered since a list was asked for, if one is under way
}

// Run feeds the handler until ctx ends. No error ends it.
func (in Watcher[O, L, V]) Run(ctx context.Context, h Handler[V]) {
	in.Log = in.Log.WithValues("resource", in.Resource)
	f := &follower[O, L, V]{Watcher: in, handler: h, mustList: true}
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
				in.Log.Info("throttled; the open watch is kept, so changes still arrive", "cause", err.Error())
			}
			f.pause(ctx, nextWait(&backoff, err, time.Since(began)))
		default:
			f.mustList, f.broken = true, true
			f.locked(func() { h.Broken(err) })
			retry.Sleep(ctx, nextWait(&backoff, err, time.Since(began)))
		}
	}
}

// step makes the requests that are due. Unless it fails, there is a watch afterwards.
func (f *follower[O, L, V]) step(ctx context.Context) error {
	if f.watch != nil && !f.watchEnded() {
		err := f.stepBesideWatch(ctx)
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
		return f.stepBesideWatch(ctx)
	}
	return f.relist(ctx)
}

// stepBesideWatch gives up when the watch ends, which must not go unnoticed while a request waits.
func (f *follower[O, L, V]) stepBesideWatch(ctx context.Context) error {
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

// pause waits for so long, or until the watch ends or a list is asked for.
func (f *follower[O, L, V]) pause(ctx context.Context, wait time.Duration) {
	select {
	case <-time.After(wait):
	case <-f.watch.ended.Done():
	case <-f.Relist:
		f.mustList = true
	case <-ctx.Done():
	}
}

// nextWait retries a server that is away within 1.5 s, and gives one that is overloaded from 1 to 10 s.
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
	return time.Since(f.heard)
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
