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

// Watch has a cache for each namespace, so that one without rights holds up no other.
func Watch[O listwatch.Object, L runtime.Object](resource string, client func(namespace string) listwatch.Client[L], selector labels.Selector,
	namespaces []string, log logr.Logger, changed func(),
) Watched[O] {
	w := Watched[O]{map[string]*listwatch.Cache[O]{}}
	for _, namespace := range namespaces {
		w.caches[namespace] = listwatch.NewCache[O](resource, client(namespace), selector, log.WithValues("namespace", namespace), changed)
	}
	return w
}

// Start has run called with what keeps each cache up to date.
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

// A View is what there was at one moment.
type View[O listwatch.Object] struct {
	Objects  map[types.NamespacedName]O
	troubles map[string]error
}

// View returns the present one.
func (w Watched[O]) View() View[O] {
	v := View[O]{map[types.NamespacedName]O{}, map[string]error{}}
	for namespace, cache := range w.caches {
		objects, err := cache.Objects()
		maps.Copy(v.Objects, objects)
		v.troubles[namespace] = err
	}
	return v
}

// Listed reports whether every namespace has answered, with its objects or with a failure.
func (v View[O]) Listed() bool {
	return !slices.Contains(slices.Collect(maps.Values(v.troubles)), listwatch.ErrNotListed)
}

// Trouble says why the view of a namespace is not good enough to write by, or is nil.
func (v View[O]) Trouble(namespace string) error {
	return cmp.Or(v.troubles[namespace], v.troubles[metav1.NamespaceAll])
}
