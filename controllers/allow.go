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

// AllowControllerConfig configures an AllowController.
type AllowControllerConfig struct {
	Namespace     string
	LabelSelector string
	Logger        logr.Logger
	Clientset     kubernetes.Interface

	Store     *reload.Store
	Directory *Directory
}

// An AllowController tells the Store what each user may reach, from ConfigMaps of
// the allows kind.
type AllowController struct{ follower *feed.Follower }

// NewAllowController returns a controller, and makes the Store wait for it.
func NewAllowController(conf *AllowControllerConfig) *AllowController {
	return &AllowController{feed.New(feed.Config{
		Kind: configmap.Allows, Selector: conf.LabelSelector, State: stateOf(conf.Store), Log: conf.Logger,
		Source: sourceOf(conf.Directory, conf.Clientset, conf.Namespace),
	})}
}

// Run follows the ConfigMaps until ctx ends.
func (s *AllowController) Run(ctx context.Context) error { return s.follower.Run(ctx) }

// Add puts a ConfigMap in force, whatever its labels, until Del or until the
// source has one of that name. It is safe from any goroutine. Before the first
// sync it takes effect with that; afterwards, before it returns.
func (s *AllowController) Add(cm *corev1.ConfigMap) { s.follower.Add(catalog.DocumentOf(cm)) }

// Del undoes Add, and cuts whatever depended on the ConfigMap.
func (s *AllowController) Del(cm *corev1.ConfigMap) { s.follower.Del(cm.Name) }
