package controllers

import (
	"context"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/kube/services"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/reload"
)

// ServiceControllerConfig configures a ServiceController.
type ServiceControllerConfig struct {
	// Namespace is the gateway's. Its Services are followed if Clientset may read them.
	Namespace string
	// Namespaces are further ones to follow, or "*" for all. While one cannot be read, a user who is denied a Service there loses their
	// wildcard and range grants.
	Namespaces []string
	// Clientset may be nil. The spellings of a Service are then still one target, but its addresses and labels are not known.
	Clientset kubernetes.Interface
	Store     *reload.Store
	Logger    logr.Logger

	// SearchList is that of the gateway's resolver. It decides which short names lead to a Service.
	SearchList []string
	// ClusterDomain is by default the one in SearchList, or else cluster.local.
	ClusterDomain string
}

// A ServiceController makes grants and denials apply to Services instead of to the spellings of their names. It follows Services and
// EndpointSlices. Without one, names are compared as they are typed.
type ServiceController struct {
	follower *services.Follower
}

// NewServiceController returns a controller, and makes the Store wait for it.
func NewServiceController(conf *ServiceControllerConfig) *ServiceController {
	scope := service.NewScope(conf.ClusterDomain, conf.SearchList)
	if conf.Clientset != nil {
		scope.Own, scope.Required = conf.Namespace, conf.Namespaces
	}
	state := stateOf(conf.Store)
	state.SetScope(scope)
	return &ServiceController{services.New(state, conf.Clientset, conf.Logger)}
}

// Run follows the Services until ctx ends.
func (c *ServiceController) Run(ctx context.Context) error {
	c.follower.Run(ctx)
	<-ctx.Done()
	return nil
}
