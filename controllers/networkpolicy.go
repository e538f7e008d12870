package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/kube/apply"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/kube/replica"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/netpol"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/retry"
	"github.com/postern-dev/postern/reload"
)

// NetworkPolicyControllerConfig configures a NetworkPolicyController.
type NetworkPolicyControllerConfig struct {
	Namespace string
	Logger    logr.Logger
	Clientset kubernetes.Interface
	// Store is ignored.
	//
	// Deprecated: The controller needs no Store.
	Store *reload.Store
	// Discovery, if set, provides the imports.
	Discovery *DiscoveryController
	// Team says which replica writes. Only postern run sets it. If it is nil, the controller always writes.
	Team *latest.Value[replica.Team]

	// ServiceName is the name of the gateway's own Service, whose selector finds the gateway's pods. The default is postern.
	ServiceName string
	// OpenPorts of the gateway stay open even if an import names them.
	OpenPorts []uint16
	// Namespaces are managed in addition to Namespace. "*" means all of them, and also watches the Namespace objects.
	Namespaces []string
	// DefaultDenyNamespaces deny egress by default, and so get egress policies.
	DefaultDenyNamespaces []string
	// IngressControllerNamespace and IngressControllerPods, if set, are admitted to the
	// backends of Ingresses.
	IngressControllerNamespace string
	IngressControllerPods      metav1.LabelSelector
	// GatewayAPINamespace, if set, is the namespace of a postern gateway-api, whose pods are admitted to the backends of its routes.
	// It must be among Namespaces.
	GatewayAPINamespace string
}

// A NetworkPolicyController maintains the NetworkPolicies that guard annotated Services and the gateway's imports.
type NetworkPolicyController struct {
	conf   NetworkPolicyControllerConfig
	loop   *reload.Loop
	queue  *apply.Queue
	events *apply.Events

	services   apply.Watched[*corev1.Service]
	ingresses  apply.Watched[*networkingv1.Ingress]
	namespaces apply.Watched[*corev1.Namespace]
	policies   *apply.Owned[*networkingv1.NetworkPolicy]

	logged   apply.EventsByName
	logLimit retry.LogLimiter
}

// NewNetworkPolicyController returns a controller.
func NewNetworkPolicyController(conf *NetworkPolicyControllerConfig) *NetworkPolicyController {
	c := &NetworkPolicyController{conf: *conf, loop: reload.NewLoop()}
	c.conf.ServiceName = cmp.Or(conf.ServiceName, configmap.DefaultServiceName)
	c.conf.Logger = conf.Logger.WithValues("kind", "networkPolicy")
	c.conf.Team = cmp.Or(conf.Team, new(latest.Value[replica.Team]))
	c.conf.Team.Wake(c.loop)
	if conf.Discovery != nil {
		conf.Discovery.published.Wake(c.loop)
	}
	return c
}

func (c *NetworkPolicyController) gateway() types.NamespacedName {
	return types.NamespacedName{Namespace: c.conf.Namespace, Name: c.conf.ServiceName}
}

// Run reconciles the policies until ctx ends.
func (c *NetworkPolicyController) Run(ctx context.Context) error {
	if c.conf.Clientset == nil || c.conf.Namespace == "" {
		return errors.New("a NetworkPolicyController needs a Clientset and a Namespace")
	}
	core, networking, log := c.conf.Clientset.CoreV1(), c.conf.Clientset.NetworkingV1(), c.conf.Logger
	scope := namespaceScope(c.conf.Namespace, c.conf.Namespaces)
	if edge := c.conf.GatewayAPINamespace; edge != "" && scope[0] != metav1.NamespaceAll && !slices.Contains(scope, edge) {
		return fmt.Errorf("the Gateways' Services in %s are not watched (add that namespace to --network-policy-namespaces)", edge)
	}
	c.services = apply.Watch[*corev1.Service]("services", core.Services, labels.Everything(), scope, log, c.loop.Kick)
	if c.conf.IngressControllerNamespace != "" {
		c.ingresses = apply.Watch[*networkingv1.Ingress]("ingresses", networking.Ingresses, labels.Everything(), scope, log, c.loop.Kick)
	}
	if scope[0] == metav1.NamespaceAll {
		client := func(string) listwatch.Client[*corev1.NamespaceList] { return core.Namespaces() }
		c.namespaces = apply.Watch[*corev1.Namespace]("namespaces", client, labels.Everything(), scope, log, c.loop.Kick)
	}
	c.policies = apply.Own(apply.Type[*networkingv1.NetworkPolicy]{
		Kind: "NetworkPolicy", Resource: "networkpolicies",
		Overlay: func(policy, want *networkingv1.NetworkPolicy) { policy.Spec = want.Spec },
		Adopt: func(_ context.Context, have, want *networkingv1.NetworkPolicy) (bool, error) { // a policy that lost its labels
			return netpol.ServiceOf(have) == netpol.ServiceOf(want), nil
		},
	}, networking.NetworkPolicies, discovery.Labels(c.gateway()), scope, log, c.loop.Kick)

	var wg sync.WaitGroup
	defer wg.Wait()
	c.queue = apply.StartQueue(ctx, wg.Go, c.loop.Kick, c.leads)
	c.events = apply.StartEvents(ctx, wg.Go, c.loop.Kick, c.leads, apply.EventsConfig{Clientset: c.conf.Clientset, Log: log, Find: c.find})
	c.services.Start(ctx, wg.Go)
	c.ingresses.Start(ctx, wg.Go)
	c.namespaces.Start(ctx, wg.Go)
	c.policies.Start(ctx, wg.Go)
	c.loop.Run(ctx, func() { c.reconcile(ctx) })
	return nil
}

func (c *NetworkPolicyController) leads() bool { return !c.conf.Team.Get().Follower }

// A policyView is a snapshot of the watched objects.
type policyView struct {
	services   apply.View[*corev1.Service]
	ingresses  apply.View[*networkingv1.Ingress]
	namespaces apply.View[*corev1.Namespace]
	policies   apply.View[*networkingv1.NetworkPolicy]
}

func (v policyView) listed() bool {
	return v.services.Listed() && v.ingresses.Listed() && v.namespaces.Listed() && v.policies.Listed()
}

// stale reports whether the view of a namespace may be out of date. Nothing is written there. The watches log the cause.
func (v policyView) stale(namespace string) bool {
	return cmp.Or(v.services.Err(namespace), v.ingresses.Err(namespace), v.namespaces.Err(namespace), v.policies.Err(namespace)) != nil
}

func (v policyView) terminating(name string) bool {
	namespace := v.namespaces.Objects[types.NamespacedName{Name: name}]
	return namespace != nil && namespace.DeletionTimestamp != nil
}

// input reports false while the imports are not known.
func (c *NetworkPolicyController) input(view policyView) (netpol.Input, bool) {
	in := netpol.Input{
		Gateway: c.gateway(), OpenPorts: c.conf.OpenPorts, DefaultDeny: c.conf.DefaultDenyNamespaces,
		Services: view.services.Objects, Existing: view.policies.Objects, GatewayAPINamespace: c.conf.GatewayAPINamespace,
		Ingresses: slices.Collect(maps.Values(view.ingresses.Objects)), Namespaces: slices.Collect(maps.Values(view.namespaces.Objects)),
		Stale: func(namespace string) bool { return view.services.Err(namespace) != nil },
	}
	if c.conf.IngressControllerNamespace != "" {
		in.IngressController = &netpol.Pods{Namespace: c.conf.IngressControllerNamespace, Selector: c.conf.IngressControllerPods}
	}
	if c.conf.Discovery != nil {
		inForce := c.conf.Discovery.published.Get()
		if inForce == nil {
			return in, false
		}
		in.Imports, in.ImportsIncomplete = inForce.imports, inForce.incomplete
	}
	return in, true
}

func (c *NetworkPolicyController) reconcile(ctx context.Context) {
	var p policyPlan
	failed := c.queue.Plan(ctx, func() apply.Jobs {
		p = c.plan()
		return p.jobs
	})
	// Sorted, so that a Service with several errors reports the same one each time.
	for _, name := range listwatch.SortedNames(failed) {
		if service := cmp.Or(p.serviceOf[name], c.gateway()); !apierrors.HasStatusCause(failed[name], corev1.NamespaceTerminatingCause) {
			p.errs[service] = cmp.Or(p.errs[service], failed[name])
		}
	}
	if p.jobs != nil {
		c.reportErrors(ctx, p.errs, p.view)
	} else if !c.leads() {
		c.events.Record(ctx, func(apply.EventsByName) apply.EventsByName { return nil })
	}
}

// The zero policyPlan leaves everything as it is.
type policyPlan struct {
	view      policyView
	jobs      apply.Jobs
	serviceOf map[types.NamespacedName]types.NamespacedName // by policy
	errs      map[types.NamespacedName]error                // by Service or Namespace
}

func (c *NetworkPolicyController) plan() policyPlan {
	if !c.leads() {
		return policyPlan{}
	}
	view := policyView{c.services.View(), c.ingresses.View(), c.namespaces.View(), c.policies.View()}
	in, known := c.input(view)
	if !known || !view.listed() || view.stale(c.conf.Namespace) {
		return policyPlan{}
	}
	wanted, errs, err := netpol.Build(in)
	if err != nil {
		if c.logLimit.Allow(err) {
			c.conf.Logger.Error(err, "NetworkPolicies stay as they are", "service", c.gateway().String())
		}
		return policyPlan{}
	}

	jobs, serviceOf := apply.Jobs{}, map[types.NamespacedName]types.NamespacedName{}
	for name, policy := range view.policies.Objects {
		if !view.stale(name.Namespace) && !view.stale(netpol.ServiceOf(policy).Namespace) {
			jobs[name] = c.remove(view, policy)
		}
	}
	for _, want := range wanted {
		name := listwatch.NameOf(want)
		delete(jobs, name)
		switch {
		case !c.policies.Covers(name.Namespace):
			uncovered := fmt.Errorf("its clients in %s need an egress policy (add that to --network-policy-namespaces)", name.Namespace)
			errs[want.Service] = cmp.Or(errs[want.Service], uncovered)
		case view.stale(name.Namespace) || view.stale(want.Service.Namespace):
		case view.terminating(name.Namespace) && view.policies.Objects[name] == nil: // its existing policies stay, to guard its remaining pods
		case !c.policies.UpToDate(view.policies, want.NetworkPolicy):
			jobs[name], serviceOf[name] = c.policies.EnsureJob(view.policies, want.NetworkPolicy), want.Service
		}
	}
	return policyPlan{view, jobs, serviceOf, errs}
}

// remove reads the policy's Service first. The watch of Services can lag behind the watch of policies, and a new leader would
// then delete a policy that the previous leader has just created.
func (c *NetworkPolicyController) remove(view policyView, policy *networkingv1.NetworkPolicy) apply.Job {
	return func(ctx context.Context, _ bool) error {
		if name := netpol.ServiceOf(policy); name.Name != "" && c.services.Covers(name.Namespace) {
			service, err := c.conf.Clientset.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
			if err != nil && !apierrors.IsNotFound(err) {
				return err
			}
			if seen := view.services.Objects[name]; err == nil && (seen == nil || seen.ResourceVersion != service.ResourceVersion) {
				return apierrors.NewConflict(corev1.Resource("services"), name.Name, errors.New("the watch lags"))
			}
		}
		return c.policies.Delete(ctx, policy)
	}
}
