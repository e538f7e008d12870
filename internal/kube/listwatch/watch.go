package listwatch

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// A watch is replaced at each heartbeat. It lasts this long only while no other can be opened.
	watchLifetime = time.Hour
	// The server sends a bookmark 2 s before it ends a watch, and otherwise only once a minute.
	heartbeatLifetime = 3 * time.Second
	// A watch counts as silent if it takes longer than this to open, or to end after its timeout.
	watchGrace = 5 * time.Second

	// A watch that the server closes is resumed if it lasted for shortestWatch, no heartbeat is overdue, and resuming takes at most
	// resumeTimeout. Otherwise changes may have been missed, and the watch counts as broken.
	shortestWatch = 250 * time.Millisecond
	resumeTimeout = 2 * time.Second
)

var (
	errWatchEnded    = errors.New("the watch ended early")
	errResumeTimeout = fmt.Errorf("the watch ended, and could not be resumed within %s", resumeTimeout)
)

// An openWatch is one watch request.
type openWatch struct {
	watch.Interface
	release func()
	version string // of its latest event; guarded by follower.mu
	opened  time.Time
	closed  atomic.Bool // close was called

	// ended is set by start, and is cancelled with the cause when the watch stops delivering.
	ended context.Context
}

// open opens a watch without delivering its events. ctx applies only to opening it.
func (f *follower[O, L, V]) open(ctx context.Context, version string, lifetime time.Duration) (*openWatch, error) {
	lasting, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })()
	w, release, err := request(lasting, watchGrace, ErrSilent, func(ctx context.Context) (watch.Interface, error) {
		return f.Client.Watch(ctx, metav1.ListOptions{
			LabelSelector:       f.Selector.String(),
			FieldSelector:       f.Fields,
			ResourceVersion:     version,
			AllowWatchBookmarks: true,
			TimeoutSeconds:      new(int64(lifetime / time.Second)),
		})
	})
	if err != nil {
		release()
		if w != nil {
			w.Stop()
		}
		return nil, Explain("watch", f.Resource, err)
	}
	return &openWatch{Interface: w, release: release, version: version, opened: time.Now()}, nil
}

// start delivers the watch's events until it ends or is closed.
func (f *follower[O, L, V]) start(w *openWatch) {
	ended, end := context.WithCancelCause(context.Background())
	w.ended = ended
	go func() {
		for event := range w.ResultChan() {
			if err := f.deliver(w, event); err != nil {
				end(err)
				return
			}
		}
		end(errWatchEnded)
	}()
}

// close returns once the watch has stopped delivering.
func (w *openWatch) close() {
	w.closed.Store(true)
	w.Stop()
	w.release()
	<-w.ended.Done()
}

// switchTo makes w the current watch, and closes the previous one only after w has started.
func (f *follower[O, L, V]) switchTo(w *openWatch) {
	f.start(w)
	f.closeWatch()
	f.watch = w
}

func (f *follower[O, L, V]) closeWatch() {
	if f.watch != nil {
		f.watch.close()
		f.watch = nil
	}
}

// renew replaces the current watch with a new one from the last version.
func (f *follower[O, L, V]) renew(ctx context.Context) error {
	w, err := f.open(ctx, f.lastVersion(), watchLifetime)
	if err == nil {
		f.switchTo(w)
	}
	return err
}

// heartbeat runs a short watch in parallel with the current one. If it ends on time, the server is reachable and no change was
// missed. Its bookmark keeps the version recent. heartbeat then renews the current watch, which may have stalled silently.
func (f *follower[O, L, V]) heartbeat(ctx context.Context) error {
	w, err := f.open(ctx, f.lastVersion(), heartbeatLifetime)
	if err != nil {
		return err
	}
	f.start(w)
	defer w.close()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-f.Relist:
		f.mustList = true
		return nil
	case <-time.After(heartbeatLifetime + watchGrace):
		return Explain("watch", f.Resource, ErrSilent)
	case <-w.ended.Done():
	}
	if err := context.Cause(w.ended); !errors.Is(err, errWatchEnded) {
		return Explain("watch", f.Resource, err)
	}
	f.progress()
	return f.renew(ctx)
}

// resume replaces a watch that has ended, without listing again, if that is safe.
func (f *follower[O, L, V]) resume(ctx context.Context) error {
	cause, lasted := context.Cause(f.watch.ended), time.Since(f.watch.opened)
	f.closeWatch()
	if !errors.Is(cause, errWatchEnded) || lasted < shortestWatch || f.silence() > heartbeatPause+heartbeatLifetime+watchGrace {
		return Explain("watch", f.Resource, cause)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, resumeTimeout, errResumeTimeout)
	defer cancel()
	// After a restore of etcd, the server accepts a watch from a version that it has not reached yet, and skips every change until
	// then. So get its version first, by listing a name that no object can have.
	_, position, err := f.page(ctx, metav1.ListOptions{FieldSelector: "metadata.name=-", Limit: 1})
	if err != nil {
		return Explain("watch", f.Resource, err)
	}
	if last := f.lastVersion(); newer(last, position.GetResourceVersion()) {
		return fmt.Errorf("the API server has %s only up to version %s, and had them up to %s",
			f.Resource, position.GetResourceVersion(), last)
	}
	f.progress()
	return f.renew(ctx)
}

// progress reports to the handler that the server has responded.
func (f *follower[O, L, V]) progress() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lastContact = time.Now()
	f.handler.Progress(f.version)
}

// deliver passes an event to the handler, unless another watch already did. Each watch has all changes after the version that it
// was opened from, in order, so the handler gets each change once and in order.
func (f *follower[O, L, V]) deliver(w *openWatch, event watch.Event) error {
	object, ok := event.Object.(O)
	if !ok {
		return apierrors.FromObject(event.Object)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	version, behind := object.GetResourceVersion(), newer(f.version, w.version)
	w.version = version
	if behind && !newer(version, f.version) {
		return nil
	}
	f.version, f.lastContact = version, time.Now()
	if event.Type == watch.Bookmark {
		f.handler.Progress(version)
		return nil
	}
	deleted := event.Type == watch.Deleted || !f.Selector.Matches(labels.Set(object.GetLabels()))
	change := entry[V]{name: NameOf(object), item: f.Convert(object), version: version, deleted: deleted}
	if f.duringList != nil {
		f.duringList[change.name] = change
	}
	if deleted {
		f.handler.Delete(change.item, version)
	} else {
		f.handler.Update(change.item, version)
	}
	return nil
}
