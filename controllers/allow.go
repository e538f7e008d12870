package controllers

import (
	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/kube/feed"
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

// An AllowController loads what each user may reach into the Store, from ConfigMaps of the kind allows.
type AllowController struct{ accessController }

// NewAllowController returns a controller, and makes the Store wait for it.
func NewAllowController(conf *AllowControllerConfig) *AllowController {
	return &AllowController{accessController{feed.New(feed.Config{
		Kind: configmap.Allows, Selector: conf.LabelSelector, State: stateOf(conf.Store), Log: conf.Logger,
		Source: sourceOf(conf.Directory, conf.Clientset, conf.Namespace),
	})}}
}
