// Package feed carries ConfigMaps of one kind from a source, the API server or a
// folder, to the controller that enforces them. Every controller is built on it.
package feed

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/informer"
)

// A Source is where ConfigMaps come from.
type Source interface {
	// follow feeds f with the ConfigMaps that match, until ctx ends.
	follow(ctx context.Context, selector labels.Selector, f *Follower)
}

// NewSource returns the directory if there is one, else a namespace of the API
// server, else nil.
func NewSource(directory *Directory, clientset kubernetes.Interface, namespace string) Source {
	switch {
	case directory != nil:
		return directory
	case clientset != nil && namespace != "": // never all namespaces: anyone could grant
		return api{clientset.CoreV1().ConfigMaps(namespace)}
	}
	return nil
}

type api struct {
	configMaps informer.Client[*corev1.ConfigMapList]
}

func (a api) follow(ctx context.Context, selector labels.Selector, f *Follower) {
	informer.Informer[*corev1.ConfigMap, *corev1.ConfigMapList, config.Document]{
		Resource: "configmaps", Client: a.configMaps, Selector: selector, Convert: Document, Relist: f.feed.Relist,
	}.Run(ctx, (*handler)(f))
}

// Document returns what parsers see of a ConfigMap. One that is being deleted
// is empty, whatever finalizer keeps it around.
func Document(cm *corev1.ConfigMap) config.Document {
	doc := config.Document{Name: cm.Name, Labels: cm.Labels}
	if cm.DeletionTimestamp != nil {
		return doc
	}
	for key, text := range cm.Data {
		doc.Values = append(doc.Values, config.Value{Key: key, Text: text})
	}
	for key, content := range cm.BinaryData {
		doc.Values = append(doc.Values, config.Value{Key: key, Text: string(content), Binary: true})
	}
	slices.SortFunc(doc.Values, func(a, b config.Value) int { return cmp.Compare(a.Key, b.Key) })
	return doc
}
