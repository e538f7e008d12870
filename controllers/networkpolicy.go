package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/informer"
	"github.com/postern-dev/postern/internal/live"
	"github.com/postern-dev/postern/internal/netpol"
	"github.com/postern-dev/postern/internal/publish"
	"github.com/postern-dev/postern/internal/retry"
	"github.com/postern-dev/postern/reload"
)

// NetworkPolicyControllerConfig configures a NetworkPolicyController.
type NetworkPolicyControllerConfig struct {
	Namespace string
	Logger    logr.Logger
	Clientset kubernetes.Interface
	// Store tells it who leads. Discovery, if set, tells it of the imports.
	Store     *reload.Store
	Discovery *DiscoveryController

	// ServiceName is that of the gateway's own Service, whose selector finds the
	// gateway's pods. The default is postern.
	ServiceName string
	// OpenPorts of the gateway stay open even if an import names them.
	OpenPorts []uint16
	// Namespaces are looked after besides Namespace. "*" stands for all, and also has
	// the Namespace objects followed.
	Namespaces []string
	// DefaultDenyNamespaces deny egress by default, and so get egress policies.
	DefaultDenyNamespaces []string
	// IngressControllerNamespace and IngressControllerPods, if set, are admitted to the
	// backends of Ingresses.
	IngressControllerNamespace string
	IngressControllerPods      metav1.LabelSelector
}

// A NetworkPolicyController keeps the NetworkPolicies that guard annotated Services
// and the gateway's imports.
type NetworkPolicyController struct {
	conf  NetworkPolicyControllerConfig
	state *live.State
	loop  *reload.Loop
	jobs  publish.Jobs

	services   publish.Watched[*corev1.Service]
	ingresses  publish.Watched[*networkingv1.Ingress]
	namespaces publish.Watched[*corev1.Namespace]
	policies   *publish.Owned[*networkingv1.NetworkPolicy, *networkingv1.NetworkPolicyList]

	told      map[types.NamespacedName]string // the fault of each Service
	complaint retry.Complaint
}

// NewNetworkPolicyController returns a controller.
func NewNetworkPolicyController(conf *NetworkPolicyControllerConfig) *NetworkPolicyController {
	c := &NetworkPolicyController{conf: *conf, state: stateOf(conf.Store), loop: reload.NewLoop()}
	c.conf.ServiceName, c.conf.Logger = cmp.Or(conf.ServiceName, config.DefaultServiceName), conf.Logger.WithValues("kind", "networkPolicy")
	c.jobs.Wake = c.loop.Kick
	c.state.Team.OnChange(c.loop.Kick)
	if conf.Discovery != nil {
		conf.Discovery.published.OnChange(c.loop.Kick)
	}
	return c
}

func (c *NetworkPolicyController) gateway() types.NamespacedName {
	return types.NamespacedName{Namespace: c.conf.Namespace, Name: c.conf.ServiceName}
}

// Run keeps the policies as they should be until ctx ends.
func (c *NetworkPolicyController) Run(ctx context.Context) error {
	if c.conf.Clientset == nil || c.conf.Namespace == "" {
		return errors.New("a NetworkPolicyController needs a Clientset and a Namespace")
	}
	core, networking, log := c.conf.Clientset.CoreV1(), c.conf.Clientset.NetworkingV1(), c.conf.Logger
	scope := namespaceScope(c.conf.Namespace, c.conf.Namespaces)
	c.services = publish.Watch[*corev1.Service]("services", func(in string) informer.Client[*corev1.ServiceList] { return core.Services(in) },
		labels.Everything(), scope, log, c.loop.Kick)
	if c.conf.IngressControllerNamespace != "" {
		c.ingresses = publish.Watch[*networkingv1.Ingress]("ingresses", func(in string) informer.Client[*networkingv1.IngressList] { return networking.Ingresses(in) },
			labels.Everything(), scope, log, c.loop.Kick)
	}
	if scope[0] == metav1.NamespaceAll {
		c.namespaces = publish.Watch[*corev1.Namespace]("namespaces", func(string) informer.Client[*corev1.NamespaceList] { return core.Namespaces() },
			labels.Everything(), scope, log, c.loop.Kick)
	}
	c.policies = publish.Own(publish.Type[*networkingv1.NetworkPolicy, *networkingv1.NetworkPolicyList]{
		Kind: "NetworkPolicy", Resource: "networkpolicies",
		Client: func(in string) publish.Client[*networkingv1.NetworkPolicy, *networkingv1.NetworkPolicyList] {
			return networking.NetworkPolicies(in)
		},
		Overlay: func(policy, want *networkingv1.NetworkPolicy) { policy.Spec = want.Spec },
	}, discovery.Labels(c.gateway()), scope, log, c.loop.Kick)

	var wg sync.WaitGroup
	defer c.jobs.Stop()
	defer wg.Wait()
	c.services.Start(ctx, wg.Go)
	c.ingresses.Start(ctx, wg.Go)
	c.namespaces.Start(ctx, wg.Go)
	c.policies.Start(ctx, wg.Go)
	c.loop.Run(ctx, func() { c.reconcile(ctx) })
	return nil
}

func (c *NetworkPolicyController) leads() bool { return !c.state.Team.Get().Follower }

func (c *NetworkPolicyController) reconcile(ctx context.Context) {
	services, ingresses, namespaces, have := c.services.View(), c.ingresses.View(), c.namespaces.View(), c.policies.View()
	// Nothing is written by a view that may be old. The watches say why it is.
	blind := func(namespace string) bool {
		return cmp.Or(services.Trouble(namespace), ingresses.Trouble(namespace), namespaces.Trouble(namespace), have.Trouble(namespace)) != nil
	}
	in := netpol.Input{
		Gateway: c.gateway(), OpenPorts: c.conf.OpenPorts, DefaultDeny: c.conf.DefaultDenyNamespaces, Services: services.Objects,
		Ingresses: slices.Collect(maps.Values(ingresses.Objects)), Namespaces: slices.Collect(maps.Values(namespaces.Objects)),
		Existing: slices.Collect(maps.Values(have.Objects)),
	}
	if c.conf.IngressControllerNamespace != "" {
		in.IngressController = &netpol.Pods{Namespace: c.conf.IngressControllerNamespace, Selector: c.conf.IngressControllerPods}
	}
	if c.conf.Discovery != nil {
		known := c.conf.Discovery.published.Get()
		if known == nil {
			return
		}
		in.Imports = *known
	}
	if !c.leads() || blind(c.conf.Namespace) {
		return
	}
	wanted, faults, err := netpol.Build(in)
	if err != nil {
		if c.complaint.Due(err) {
			c.conf.Logger.Error(err, "NetworkPolicies stay as they are", "service", c.gateway().String())
		}
		return
	}

	jobs, serviceOf := map[types.NamespacedName]publish.Job{}, map[types.NamespacedName]types.NamespacedName{}
	for name, policy := range have.Objects {
		if !blind(name.Namespace) && !blind(policy.Labels[netpol.SourceLabel]) {
			jobs[name] = func(ctx context.Context, _ bool) error { return c.policies.Delete(ctx, policy) }
		}
	}
	for _, want := range wanted {
		name := informer.NameOf(want)
		delete(jobs, name)
		if !c.policies.Covers(name.Namespace) {
			faults[want.Service] = fmt.Errorf("its clients in %s need an egress policy (add that to --network-policy-namespaces)", name.Namespace)
		} else if !blind(name.Namespace) && !blind(want.Service.Namespace) && !c.policies.Holds(have, want.NetworkPolicy) {
			jobs[name], serviceOf[name] = c.ensure(have, want.NetworkPolicy), want.Service
		}
	}
	for name, err := range c.jobs.Run(ctx, jobs, c.leads) {
		faults[cmp.Or(serviceOf[name], c.gateway())] = err
	}
	c.tell(ctx, faults, services)
}

func (c *NetworkPolicyController) ensure(have publish.View[*networkingv1.NetworkPolicy], want *networkingv1.NetworkPolicy) publish.Job {
	return func(ctx context.Context, again bool) error {
		_, err := c.policies.Ensure(ctx, have, want, again)
		if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) { // its Services are about to go
			return nil
		}
		return err
	}
}

// tell logs each new fault, and records it as an Event on its Service.
func (c *NetworkPolicyController) tell(ctx context.Context, faults map[types.NamespacedName]error, services publish.View[*corev1.Service]) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second) // so that Events never hold up policies for long
	defer cancel()
	before := c.told
	c.told = map[types.NamespacedName]string{}
	for name, fault := range faults {
		if c.told[name] = config.Printable(fault.Error()); c.told[name] == before[name] {
			continue
		}
		c.conf.Logger.Error(nil, c.told[name], "service", name.String())
		if service := services.Objects[name]; service != nil && ctx.Err() == nil {
			event := publish.Event{Kind: "Service", About: service, Type: corev1.EventTypeWarning, Reason: "NetworkPolicyNotUpdated", Message: c.told[name]}
			if err := event.Record(ctx, c.conf.Clientset); err != nil {
				c.conf.Logger.Error(err, "cannot record an Event", "service", name.String())
			}
		}
	}
}
