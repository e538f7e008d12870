package listwatch

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// ErrNotListed is the error of a Cache until its first list has succeeded or failed.
var ErrNotListed = errors.New("not listed yet")

// A Cache stores the objects that a Watcher delivers. Callers must not modify them.
type Cache[O Object] struct {
	// Matters, if set before Run, reports whether an update of an object should trigger the changed callback.
	Matters func(was, now O) bool
	// Fields, if set before Run, is a field selector that the objects must match too.
	Fields string

	follow  func(context.Context)
	changed func()

	mu      sync.Mutex // guards the fields below
	objects map[types.NamespacedName]O
	version string // the Cache has every change up to this version
	err     error
	listed  bool
	outage  OutageLog
}

// NewCache returns a Cache that calls changed whenever the result of Objects may have changed. changed must not block.
func NewCache[O Object, L runtime.Object](
	resource string, client Client[L], selector labels.Selector, log logr.Logger, changed func(),
) *Cache[O] {
	c := &Cache[O]{changed: changed, objects: map[types.NamespacedName]O{}, err: ErrNotListed, outage: OutageLog{Log: log}}
	trim := func(object O) O { object.SetManagedFields(nil); return object }
	c.follow = func(ctx context.Context) {
		watcher := Watcher[O, L, O]{Resource: resource, Client: client, Selector: selector, Fields: c.Fields, Convert: trim, Log: log}
		watcher.Run(ctx, (*cacheHandler[O])(c))
	}
	return c
}

// NameOf returns an object's key.
func NameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// SortedNames returns the keys of a map of objects in order.
func SortedNames[V any](objects map[types.NamespacedName]V) []types.NamespacedName {
	return slices.SortedFunc(maps.Keys(objects), func(a, b types.NamespacedName) int { return strings.Compare(a.String(), b.String()) })
}

// Run keeps the Cache up to date until ctx ends.
func (c *Cache[O]) Run(ctx context.Context) { c.follow(ctx) }

// Objects returns the cached objects, and an error if they may be out of date.
func (c *Cache[O]) Objects() (map[types.NamespacedName]O, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.objects), c.err
}

// Listed reports whether a list has ever succeeded.
func (c *Cache[O]) Listed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.listed
}

// Wrote stores the server's response to a write, so that the write is not repeated before its watch event arrives.
func (c *Cache[O]) Wrote(object O) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !newer(c.version, object.GetResourceVersion()) {
		object.SetManagedFields(nil)
		c.put(object)
	}
}

// Deleted is Wrote for a deletion.
func (c *Cache[O]) Deleted(object O) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(object)
}

func (c *Cache[O]) put(object O) {
	if held, ok := c.objects[NameOf(object)]; !ok || !newer(held.GetResourceVersion(), object.GetResourceVersion()) {
		c.objects[NameOf(object)] = object
	}
}

func (c *Cache[O]) remove(object O) {
	if held, ok := c.objects[NameOf(object)]; ok && !newer(held.GetResourceVersion(), object.GetResourceVersion()) {
		delete(c.objects, NameOf(object))
	}
}

// newer is false for versions that cannot be compared.
func newer(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err == nil && order > 0
}

type cacheHandler[O Object] Cache[O]

func (h *cacheHandler[O]) edit(version string, edit func(*Cache[O])) {
	h.mu.Lock()
	h.version = version
	edit((*Cache[O])(h))
	h.mu.Unlock()
	h.changed()
}

func (h *cacheHandler[O]) Listing()        {}
func (h *cacheHandler[O]) Progress(string) {}

func (h *cacheHandler[O]) Replace(objects []O, version string) {
	h.edit(version, func(c *Cache[O]) {
		c.err, c.objects = nil, make(map[types.NamespacedName]O, len(objects))
		for _, object := range objects {
			c.put(object)
		}
		c.listed = true
		c.outage.Recovered()
	})
}

func (h *cacheHandler[O]) Update(object O, version string) {
	h.mu.Lock()
	was, known := h.objects[NameOf(object)]
	h.version = version
	(*Cache[O])(h).put(object)
	h.mu.Unlock()
	if !known || h.Matters == nil || h.Matters(was, object) {
		h.changed()
	}
}

func (h *cacheHandler[O]) Delete(object O, version string) {
	h.edit(version, func(c *Cache[O]) { c.remove(object) })
}

func (h *cacheHandler[O]) Broken(err error) {
	h.mu.Lock()
	h.err = err
	h.outage.Broken(err)
	h.mu.Unlock()
	h.changed()
}
