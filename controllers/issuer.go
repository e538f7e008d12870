package controllers

import (
	"context"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/kube/feed"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/reload"
)

// IssuerControllerConfig configures an IssuerController.
type IssuerControllerConfig struct {
	Namespace     string
	LabelSelector string
	Logger        logr.Logger
	Clientset     kubernetes.Interface

	Store     *reload.Store
	Directory *Directory
}

// An IssuerController loads the providers with which users may sign in into the Store, from ConfigMaps of the kind issuer.
type IssuerController struct{ follower *feed.Follower }

// NewIssuerController returns a controller, and makes the Store wait for it.
func NewIssuerController(conf *IssuerControllerConfig) *IssuerController {
	return &IssuerController{feed.New(feed.Config{
		Kind: configmap.Issuer, Selector: conf.LabelSelector, State: stateOf(conf.Store), Log: conf.Logger,
		Source: sourceOf(conf.Directory, conf.Clientset, conf.Namespace),
	})}
}

// Run follows the ConfigMaps until ctx ends.
func (c *IssuerController) Run(ctx context.Context) error { return c.follower.Run(ctx) }
