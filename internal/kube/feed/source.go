// Package feed delivers the ConfigMaps of one kind from a source, the API server or a folder, to the controller that enforces
// them. Every controller is built on it. It must not import the controllers or the data plane's servers.
package feed

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A Source is where ConfigMaps come from.
type Source interface {
	// follow feeds f with the ConfigMaps that match, until ctx ends.
	follow(ctx context.Context, selector labels.Selector, f *Follower)
}

// NewSource returns the directory if it is set, and otherwise a namespace of the API server. With neither, it returns nil.
func NewSource(directory *Directory, clientset kubernetes.Interface, namespace string) Source {
	switch {
	case directory != nil:
		return directory
	case clientset != nil && namespace != "": // never all namespaces: anyone could then grant access
		return api{clientset.CoreV1().ConfigMaps(namespace)}
	}
	return nil
}

type api struct {
	configMaps listwatch.Client[*corev1.ConfigMapList]
}

func (a api) follow(ctx context.Context, selector labels.Selector, f *Follower) {
	listwatch.Watcher[*corev1.ConfigMap, *corev1.ConfigMapList, configmap.Document]{
		Resource: "configmaps", Client: a.configMaps, Selector: selector, Convert: catalog.DocumentOf, Relist: f.feed.Relist,
		Log: f.conf.Log,
	}.Run(ctx, (*handler)(f))
}
