package controllers

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/kube/feed"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/reload"
)

// FactsControllerConfig configures a FactsController.
type FactsControllerConfig struct {
	Namespace     string
	LabelSelector string
	Logger        logr.Logger
	Clientset     kubernetes.Interface

	Store     *reload.Store
	Directory *Directory

	// MaxLifetime is how far ahead valid_until may be. The default is a week.
	MaxLifetime time.Duration
}

// A FactsController loads the data that conditions read into the Store, from ConfigMaps of the kind facts.
type FactsController struct{ follower *feed.Follower }

// NewFactsController returns a controller, and makes the Store wait for it.
func NewFactsController(conf *FactsControllerConfig) *FactsController {
	return &FactsController{feed.New(feed.Config{
		Kind: configmap.Facts, Selector: conf.LabelSelector, State: stateOf(conf.Store), Log: conf.Logger,
		Source: sourceOf(conf.Directory, conf.Clientset, conf.Namespace),
		Parser: catalog.Parser{Settings: configmap.Settings{FactsLifetime: conf.MaxLifetime}},
	})}
}

// Run follows the ConfigMaps until ctx ends.
func (s *FactsController) Run(ctx context.Context) error { return s.follower.Run(ctx) }
