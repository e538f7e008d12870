package listwatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

const (
	pageSize    = 500
	pageTimeout = 15 * time.Second
)

var errPageTimeout = fmt.Errorf("no answer within %s", pageTimeout)

// An entry is an item of a list, or a change that a watch delivered.
type entry[V any] struct {
	name    types.NamespacedName
	item    V
	version string // of a change
	deleted bool
}

// relist hands the handler a fresh list, and opens a watch from there. A watch that works goes on
// delivering meanwhile, since a list can take long or fail.
func (f *follower[O, L, V]) relist(ctx context.Context) error {
	select {
	case <-f.Relist: // the list that follows answers it
	default:
	}
	f.mu.Lock()
	f.handler.Listing()
	f.duringList = map[types.NamespacedName]entry[V]{}
	before := f.version
	f.mu.Unlock()
	defer f.locked(func() { f.duringList = nil })

	entries, version, err := f.list(ctx)
	if err != nil {
		return Explain("list", f.Resource, err)
	}
	if newer(before, version) {
		f.Log.Info("the API server has gone back to an earlier version, as after a restore of etcd", "from", before, "to", version)
		f.closeWatch()
		f.locked(func() { f.version, f.duringList = "", nil })
	}
	// The first list counts only once it can be followed: with the right to list
	// but not to watch, the gateway must stay closed.
	if f.synced {
		version = f.replace(entries, version)
		entries = nil
	}
	w, err := f.open(ctx, version, watchLifetime)
	if err != nil {
		return err
	}
	if !f.synced {
		f.replace(entries, version)
		f.synced = true
	}
	f.switchTo(w)
	f.mustList, f.broken = false, false
	return nil
}

// replace returns the version that the handler is then at. It adds the changes that were delivered
// after the list was taken, so that a list never undoes a revocation.
func (f *follower[O, L, V]) replace(entries []entry[V], version string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	entries = slices.DeleteFunc(entries, func(e entry[V]) bool { return newer(f.duringList[e.name].version, version) })
	for _, change := range f.duringList {
		if newer(change.version, version) && !change.deleted {
			entries = append(entries, change)
		}
	}
	items := make([]V, len(entries))
	for i, e := range entries {
		items[i] = e.item
	}
	if !newer(f.version, version) {
		f.version = version
	}
	f.duringList, f.heard = nil, time.Now()
	f.handler.Replace(items, f.version)
	return f.version
}

func (f *follower[O, L, V]) list(ctx context.Context) (entries []entry[V], version string, err error) {
	options := metav1.ListOptions{Limit: pageSize}
	for {
		page, position, err := f.page(ctx, options)
		if errors.Is(err, errRetryAfter) && options.Continue != "" {
			continue // or a long list would never get through a server that throttles now and then
		}
		if err != nil {
			return nil, "", err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			entries = append(entries, entry[V]{name: NameOf(item.(O)), item: f.Convert(item.(O))})
			return nil
		})
		options.Continue = position.GetContinue()
		if err != nil || options.Continue == "" {
			return entries, position.GetResourceVersion(), err
		}
	}
}

// page asks for no resourceVersion, so that its answer never comes from a cache that lags.
func (f *follower[O, L, V]) page(ctx context.Context, options metav1.ListOptions) (L, metav1.ListInterface, error) {
	options.LabelSelector = f.Selector.String()
	page, release, err := request(ctx, pageTimeout, errPageTimeout, func(ctx context.Context) (L, error) { return f.Client.List(ctx, options) })
	release()
	if err != nil {
		return page, nil, err
	}
	position, err := meta.ListAccessor(page)
	return page, position, err
}
