// Package controllers turns labelled ConfigMaps into a running gateway.
//
// Each controller follows one kind of ConfigMap and runs independently. They share a [reload.Store]: create them all with the same
// Store, then run them under one errgroup. Run returns nil when its context ends, and fails only if the controller cannot start. If
// the API server is unreachable or a ConfigMap is invalid, the controller logs that and keeps running.
//
// In every config, an empty LabelSelector selects the controller's kind under
// the label postern.dev/config, and a nil Store gives the controller a private
// one. A Directory, if set, is read instead of the Clientset.
package controllers

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/feed"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/reload"
)

// A Directory provides the ConfigMap manifests in a folder to any number of controllers, in place of an API server. The manifests'
// namespaces are ignored.
type Directory feed.Directory

// DirectoryConfig configures a Directory.
type DirectoryConfig struct {
	Path string
	// LabelKey is the label that the controllers select by. It is needed to keep enforcing the restrictions in a file that does not
	// parse. The default is postern.dev/config.
	LabelKey string
}

// NewDirectory returns a Directory. Controllers wait for it to run.
func NewDirectory(conf *DirectoryConfig) *Directory {
	return (*Directory)(feed.NewDirectory(conf.Path, cmp.Or(conf.LabelKey, configmap.DefaultLabelKey)))
}

// Run follows the folder until ctx ends.
func (d *Directory) Run(ctx context.Context) error { return (*feed.Directory)(d).Run(ctx) }

func sourceOf(directory *Directory, clientset kubernetes.Interface, namespace string) feed.Source {
	return feed.NewSource((*feed.Directory)(directory), clientset, namespace)
}

func stateOf(store *reload.Store) *enforce.State {
	if store == nil {
		store = reload.NewStore(reload.StoreConfig{})
	}
	return (*enforce.Handle)(store).State()
}

// namespaceScope returns the namespaces to watch one by one, or just metav1.NamespaceAll.
func namespaceScope(own string, others []string) []string {
	if slices.Contains(others, imports.AnyNamespace) {
		return []string{metav1.NamespaceAll}
	}
	return append([]string{own}, others...)
}

// accessController has the methods that AllowController and AuthorizedController share.
type accessController struct{ follower *feed.Follower }

// Run follows the ConfigMaps until ctx ends.
func (s *accessController) Run(ctx context.Context) error { return s.follower.Run(ctx) }

// Add puts a ConfigMap in force, whatever its labels, until Del is called or the source delivers one of that name. It is safe to
// call from any goroutine. Before the first sync, it takes effect with that sync. Afterwards it takes effect before it returns.
func (s *accessController) Add(cm *corev1.ConfigMap) { s.follower.Add(catalog.DocumentOf(cm)) }

// Del undoes Add, and closes the connections that depended on the ConfigMap.
func (s *accessController) Del(cm *corev1.ConfigMap) { s.follower.Del(cm.Name) }
