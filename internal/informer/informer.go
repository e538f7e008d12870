// Package informer is postern's one way to follow objects on an API server. It
// differs from client-go's informers in what revocation needs: it tells when a
// watch breaks or goes silent, it lists afresh after every break and hands the
// list over whole, and it keeps retrying quickly.
package informer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/postern-dev/postern/internal/retry"
)

const (
	pageSize    = 500
	pageTimeout = 15 * time.Second

	// The server is asked to end each watch after watchPeriod. That it does is the
	// heartbeat: an end that comes early is a break, and one that is late is silence.
	watchPeriod = 20 * time.Second
	watchGrace  = 5 * time.Second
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
	// Broken tells that changes go unseen until the next Replace.
	Broken(err error)
}

// An Object is one that a typed client returns.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Client is the part of a typed client that an Informer uses.
type Client[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// An Informer follows the objects of type O, listed as L, that match a selector.
type Informer[O Object, L runtime.Object, V any] struct {
	Resource string // for messages: "configmaps"
	Client   Client[L]
	Selector labels.Selector
	// Convert keeps what the handler needs, so that lists of whole objects never pile up.
	Convert func(O) V
	// Relist, if set, asks for a fresh list.
	Relist <-chan struct{}
}

// Run feeds the handler until ctx ends. No error ends it.
func (in Informer[O, L, V]) Run(ctx context.Context, h Handler[V]) {
	var backoff retry.Backoff
	for synced := false; ctx.Err() == nil; {
		began := time.Now()
		err := in.listAndWatch(ctx, h, &synced)
		if err == nil || ctx.Err() != nil {
			continue
		}
		if h.Broken(err); time.Since(began) > watchPeriod/4 {
			backoff = retry.Backoff{}
		}
		backoff.Wait(ctx)
	}
}

// listAndWatch returns nil when asked to relist.
func (in Informer[O, L, V]) listAndWatch(ctx context.Context, h Handler[V], synced *bool) error {
	select {
	case <-in.Relist: // the list that follows answers it
	default:
	}
	h.Listing()
	items, version, err := in.list(ctx)
	if err != nil {
		return Explain("list", in.Resource, err)
	}
	replace := sync.OnceFunc(func() { h.Replace(items, version); items, *synced = nil, true })
	// The first list counts only once it can be followed: with the right to list
	// but not to watch, the gateway must stay closed.
	if *synced {
		replace()
	}
	for {
		if again, err := in.watch(ctx, h, &version, replace); !again {
			return Explain("watch", in.Resource, err)
		}
	}
}

func (in Informer[O, L, V]) list(ctx context.Context) (items []V, version string, err error) {
	// No resourceVersion: the list must not come from a cache that lags.
	options := metav1.ListOptions{LabelSelector: in.Selector.String(), Limit: pageSize}
	for {
		pageCtx, cancel := context.WithTimeout(ctx, pageTimeout)
		page, err := in.Client.List(pageCtx, options)
		cancel()
		if err != nil {
			return nil, "", err
		}
		if err := meta.EachListItem(page, func(item runtime.Object) error {
			items = append(items, in.Convert(item.(O)))
			return nil
		}); err != nil {
			return nil, "", err
		}
		position, err := meta.ListAccessor(page)
		if err != nil {
			return nil, "", err
		}
		if options.Continue = position.GetContinue(); options.Continue == "" {
			return items, position.GetResourceVersion(), nil
		}
	}
}

// watch follows one watch, and reports whether it ran its full course.
func (in Informer[O, L, V]) watch(ctx context.Context, h Handler[V], version *string, started func()) (again bool, err error) {
	began := time.Now()
	ctx, cancel := context.WithTimeoutCause(ctx, watchPeriod+watchGrace, ErrSilent)
	defer cancel()
	w, err := in.Client.Watch(ctx, metav1.ListOptions{
		LabelSelector:       in.Selector.String(),
		ResourceVersion:     *version,
		AllowWatchBookmarks: true,
		TimeoutSeconds:      new(int64(watchPeriod / time.Second)),
	})
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if w != nil {
		defer w.Stop()
	}
	if err != nil {
		return false, err
	}
	started()
	for {
		select {
		case <-in.Relist:
			return false, nil
		case <-ctx.Done():
			return false, context.Cause(ctx)
		case event, open := <-w.ResultChan():
			switch {
			case ctx.Err() != nil:
				return false, context.Cause(ctx)
			case !open && time.Since(began) < watchPeriod-time.Second:
				return false, errors.New("the watch ended early")
			case !open:
				h.Progress(*version)
				return true, nil
			}
			if err := in.deliver(h, event, version); err != nil {
				return false, err
			}
		}
	}
}

func (in Informer[O, L, V]) deliver(h Handler[V], event watch.Event, version *string) error {
	object, ok := event.Object.(O)
	if !ok {
		return apierrors.FromObject(event.Object)
	}
	*version = object.GetResourceVersion()
	switch {
	case event.Type == watch.Bookmark:
		h.Progress(*version)
	case event.Type == watch.Deleted || !in.Selector.Matches(labels.Set(object.GetLabels())):
		h.Delete(in.Convert(object), *version)
	default:
		h.Update(in.Convert(object), *version)
	}
	return nil
}

// Explain tells missing rights from a missing server.
func Explain(verb, resource string, err error) error {
	var status apierrors.APIStatus
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err):
		return fmt.Errorf("not allowed to %s %s (check the Role and its binding): %w", verb, resource, err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("not allowed to %s %s, as the API server rejects the credentials: %w", verb, resource, err)
	case errors.As(err, &status):
		return fmt.Errorf("the API server failed to %s %s: %w", verb, resource, err)
	default:
		return fmt.Errorf("cannot reach the API server to %s %s: %w", verb, resource, err)
	}
}
