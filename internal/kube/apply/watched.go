package apply

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/kube/listwatch"
)

// Watched is the objects of one type in some namespaces. The zero Watched has none.
type Watched[O listwatch.Object] struct {
	caches map[string]*listwatch.Cache[O] // by namespace, or just metav1.NamespaceAll
}

// Watch uses one cache for each namespace, so that missing permissions in one namespace do not affect the others.
func Watch[O listwatch.Object, L runtime.Object, C listwatch.Client[L]](resource string, client func(namespace string) C,
	selector labels.Selector, namespaces []string, log logr.Logger, changed func(),
) Watched[O] {
	w := Watched[O]{map[string]*listwatch.Cache[O]{}}
	for _, namespace := range namespaces {
		w.caches[namespace] = listwatch.NewCache[O, L](resource, client(namespace), selector, log.WithValues("namespace", namespace), changed)
	}
	return w
}

// Start passes the goroutine of each cache to run, which must start it.
func (w Watched[O]) Start(ctx context.Context, run func(func())) {
	for _, cache := range w.caches {
		run(func() { cache.Run(ctx) })
	}
}

// Covers reports whether a namespace is among those watched.
func (w Watched[O]) Covers(namespace string) bool { return w.cacheOf(namespace) != nil }

func (w Watched[O]) cacheOf(namespace string) *listwatch.Cache[O] {
	return cmp.Or(w.caches[namespace], w.caches[metav1.NamespaceAll])
}

// A View is a snapshot of the watched objects.
type View[O listwatch.Object] struct {
	Objects map[types.NamespacedName]O
	errs    map[string]error
}

// View returns a snapshot of the caches.
func (w Watched[O]) View() View[O] {
	v := View[O]{map[types.NamespacedName]O{}, map[string]error{}}
	for namespace, cache := range w.caches {
		objects, err := cache.Objects()
		maps.Copy(v.Objects, objects)
		v.errs[namespace] = err
	}
	return v
}

// Listed reports whether the first list has succeeded or failed in every namespace.
func (v View[O]) Listed() bool {
	return !slices.Contains(slices.Collect(maps.Values(v.errs)), listwatch.ErrNotListed)
}

// Err returns why the view of a namespace may be out of date, or nil. Callers must not write there while it is not nil.
func (v View[O]) Err(namespace string) error {
	return cmp.Or(v.errs[namespace], v.errs[metav1.NamespaceAll])
}
