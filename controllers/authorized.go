package controllers

import (
	"context"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/kube/feed"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/reload"
)

// AuthorizedControllerConfig configures an AuthorizedController.
type AuthorizedControllerConfig struct {
	Namespace     string
	LabelSelector string
	Logger        logr.Logger
	Clientset     kubernetes.Interface

	Store     *reload.Store
	Directory *Directory
}

// An AuthorizedController tells the Store who may log in, from ConfigMaps of the
// authorized kind.
type AuthorizedController struct{ follower *feed.Follower }

// NewAuthorizedController returns a controller, and makes the Store wait for it.
func NewAuthorizedController(conf *AuthorizedControllerConfig) *AuthorizedController {
	return &AuthorizedController{feed.New(feed.Config{
		Kind: configmap.Authorized, Selector: conf.LabelSelector, State: stateOf(conf.Store), Log: conf.Logger,
		Source: sourceOf(conf.Directory, conf.Clientset, conf.Namespace),
	})}
}

// Run follows the ConfigMaps until ctx ends.
func (s *AuthorizedController) Run(ctx context.Context) error { return s.follower.Run(ctx) }

// Add puts a ConfigMap in force, whatever its labels, until Del or until the
// source has one of that name. It is safe from any goroutine. Before the first
// sync it takes effect with that; afterwards, before it returns.
func (s *AuthorizedController) Add(cm *corev1.ConfigMap) { s.follower.Add(catalog.DocumentOf(cm)) }

// Del undoes Add, and cuts whatever depended on the ConfigMap.
func (s *AuthorizedController) Del(cm *corev1.ConfigMap) { s.follower.Del(cm.Name) }
