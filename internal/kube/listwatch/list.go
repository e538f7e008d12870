package listwatch

import (
	"cmp"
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

// relist passes a fresh list to the handler, and opens a watch from the list's version. A working watch keeps delivering in the
// meantime, because a list can be slow or fail.
func (f *follower[O, L, V]) relist(ctx context.Context) error {
	select {
	case <-f.Relist: // the list below satisfies this request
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
	// The first list is delivered only once the watch is open: with permission to list but not to watch, the gateway must not start
	// serving.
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

// replace delivers a list and returns the handler's new version. It merges in the changes that were delivered after the list was
// taken, so that a list never undoes a revocation.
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
	f.duringList, f.lastContact = nil, time.Now()
	f.handler.Replace(items, f.version)
	return f.version
}

func (f *follower[O, L, V]) list(ctx context.Context) (entries []entry[V], version string, err error) {
	options := metav1.ListOptions{Limit: pageSize}
	for {
		page, position, err := f.page(ctx, options)
		if errors.Is(err, errRetryAfter) && options.Continue != "" {
			continue // retry the page, or a long list would never finish on a server that sometimes throttles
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

// page sets no resourceVersion, so that the response never comes from a stale cache.
func (f *follower[O, L, V]) page(ctx context.Context, options metav1.ListOptions) (L, metav1.ListInterface, error) {
	options.LabelSelector, options.FieldSelector = f.Selector.String(), cmp.Or(f.Fields, options.FieldSelector)
	list := func(ctx context.Context) (L, error) { return f.Client.List(ctx, options) }
	page, release, err := request(ctx, pageTimeout, errPageTimeout, list)
	release()
	if err != nil {
		return page, nil, err
	}
	position, err := meta.ListAccessor(page)
	return page, position, err
}
