package controllers

import (
	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/kube/feed"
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

// An AuthorizedController loads who may log in into the Store, from ConfigMaps of the kind authorized.
type AuthorizedController struct{ accessController }

// NewAuthorizedController returns a controller, and makes the Store wait for it.
func NewAuthorizedController(conf *AuthorizedControllerConfig) *AuthorizedController {
	return &AuthorizedController{accessController{feed.New(feed.Config{
		Kind: configmap.Authorized, Selector: conf.LabelSelector, State: stateOf(conf.Store), Log: conf.Logger,
		Source: sourceOf(conf.Directory, conf.Clientset, conf.Namespace),
	})}}
}
