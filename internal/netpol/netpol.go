// Package netpol builds NetworkPolicies from Services and imports. It is pure: it
// imports no client, and the same input gives the same policies in the same order.
package netpol

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
)

// Pods are the pods of one namespace that match a selector.
type Pods struct {
	Namespace string
	Selector  metav1.LabelSelector
}

// Input is all that policies depend on.
type Input struct {
	// Gateway is the gateway's own Service, which must be among Services.
	Gateway types.NamespacedName
	// OpenPorts of the gateway stay open even if an import names them.
	OpenPorts         []uint16
	IngressController *Pods
	// GatewayAPINamespace is the namespace of a postern gateway-api, whose pods are admitted to its routes' backends.
	GatewayAPINamespace string
	// DefaultDeny are namespaces that deny egress, besides those annotated so.
	DefaultDeny []string

	Services   map[types.NamespacedName]*corev1.Service
	Ingresses  []*networkingv1.Ingress
	Namespaces []*corev1.Namespace
	Imports    []discovery.Import
	// ImportsIncomplete is set if imports may be missing, so that no port of the gateway may be opened.
	ImportsIncomplete bool
	// Stale, if set, reports whether the Services of a namespace may be missing or out of date.
	Stale func(namespace string) bool
	// Existing are the policies that were built before. The settings that they store replace malformed annotations.
	Existing map[types.NamespacedName]*networkingv1.NetworkPolicy
}

// A Policy is one to be written, and the Service that it is for.
type Policy struct {
	*networkingv1.NetworkPolicy
	Service types.NamespacedName
}

// ErrNoGateway means that the gateway's pods cannot be selected, so no policy can be built.
var ErrNoGateway = errors.New("the gateway's own Service is missing or has no selector")

// Build returns the policies, and the first error of each Service and Namespace. The key of a Namespace has only a name.
func Build(in Input) ([]Policy, map[types.NamespacedName]error, error) {
	own := in.Services[in.Gateway]
	if own == nil || len(own.Spec.Selector) == 0 {
		return nil, nil, ErrNoGateway
	}
	b := builder{
		Input: in, gateway: Pods{own.Namespace, metav1.LabelSelector{MatchLabels: own.Spec.Selector}},
		errs: map[types.NamespacedName]error{}, imported: portsByService(in.Imports), proxies: proxiesOf(in),
	}
	b.denying = b.denyingNamespaces()

	imports, services := b.importTargets(), b.serviceTargets()
	b.checkAliases(slices.Concat(imports, services))
	b.guardImports(imports)
	for _, t := range services {
		policy := b.newPolicy(b.servicePolicyName(t.name), t.name, t.pods)
		policy.Spec.PolicyTypes, policy.Spec.Ingress = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}, b.admit(t)
		record(policy, map[string]settings{t.name.String(): t.settings})
	}
	return b.policies, b.errs, nil
}

func compareNames(a, b types.NamespacedName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

type builder struct {
	Input
	gateway  Pods
	proxies  []proxy
	denying  []*corev1.Namespace
	imported map[types.NamespacedName][]corev1.ServicePort

	policies []Policy
	errs     map[types.NamespacedName]error
}

// A target is the pods and ports behind one Service.
type target struct {
	settings
	name  types.NamespacedName
	pods  Pods
	ports []corev1.ServicePort
	// aliasTaken is set if the alias would admit the clients of another Service.
	aliasTaken bool
	// nameTaken is set for an import whose name, and so whose label, another Service has.
	nameTaken bool
}

func (b *builder) serviceTargets() (targets []*target) {
	for _, name := range slices.SortedFunc(maps.Keys(b.Services), compareNames) {
		service := b.Services[name]
		if isGenerated(service) || b.isImport(service) {
			continue
		}
		s, err := readSettings(service)
		if err != nil {
			s = b.fallBack(name, err, s, b.recordedOn(b.servicePolicyName(name)))
		}
		switch selector := service.Spec.Selector; {
		case s.Enabled == nil && s.asksForClients():
			b.report(name, fmt.Errorf(`its annotations have no effect without %s: "true"`, enableAnnotation))
		case s.Enabled == nil || !*s.Enabled:
		case len(selector) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName:
			b.report(name, errors.New("the Service selects no pods, so there are none to guard"))
		case len(service.Spec.Ports) == 0: // a rule with no ports would admit to all
			b.report(name, errors.New("the Service has no ports, so there are none to guard"))
		case name.Namespace == b.gateway.Namespace && labels.SelectorFromSet(b.gateway.Selector.MatchLabels).Matches(labels.Set(selector)):
			b.report(name, errors.New("the Service selects the gateway's pods, on which only imports can be guarded"))
		default:
			targets = append(targets, &target{
				settings: s, name: name, pods: Pods{name.Namespace, metav1.LabelSelector{MatchLabels: selector}}, ports: service.Spec.Ports,
			})
		}
	}
	return targets
}

// report keeps the first error of each object.
func (b *builder) report(name types.NamespacedName, err error) {
	b.errs[name] = cmp.Or(b.errs[name], err)
}

// fallBack returns the last valid settings. If there are none, it returns the readable ones, so that a mistake does not leave a new
// Service unguarded.
func (b *builder) fallBack(name types.NamespacedName, err error, readable settings, recorded map[string]settings) settings {
	b.report(name, err)
	if lastGood, ok := recorded[name.String()]; ok {
		return lastGood
	}
	return readable
}

// checkAliases allows an alias that is another Service's name only if that Service has the same alias.
func (b *builder) checkAliases(targets []*target) {
	private := map[types.NamespacedName]bool{}
	for _, t := range targets {
		private[t.name] = t.Alias != t.name.Name
	}
	for _, t := range targets {
		if t.aliasTaken = private[types.NamespacedName{Namespace: t.name.Namespace, Name: t.Alias}]; t.aliasTaken {
			b.report(t.name, fmt.Errorf("%s: %s is the name of another Service, so it admits nobody "+
				"(choose another, or give that Service the same alias)", aliasAnnotation, t.Alias))
		}
	}
}

// denyingNamespaces returns the namespaces that deny egress. If Namespaces are not watched, it creates placeholders.
func (b *builder) denyingNamespaces() []*corev1.Namespace {
	denying := map[string]*corev1.Namespace{}
	for _, name := range b.DefaultDeny {
		if b.Namespaces == nil {
			denying[name] = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
		}
	}
	for _, namespace := range b.Namespaces {
		if b.declaresDefaultDeny(namespace) || slices.Contains(b.DefaultDeny, namespace.Name) {
			denying[namespace.Name] = namespace
		}
	}
	return slices.SortedFunc(maps.Values(denying), func(a, b *corev1.Namespace) int { return cmp.Compare(a.Name, b.Name) })
}

// declaresDefaultDeny keeps the previous value of a malformed annotation, which it infers from our egress policies in the namespace.
func (b *builder) declaresDefaultDeny(namespace *corev1.Namespace) bool {
	text, annotated := namespace.Annotations[defaultDenyAnnotation]
	if !annotated {
		return false
	}
	denies, err := readBool(text)
	if err != nil {
		b.report(types.NamespacedName{Name: namespace.Name}, fmt.Errorf("%s: %w", defaultDenyAnnotation, err))
		for name, policy := range b.Existing {
			denies = denies || name.Namespace == namespace.Name && len(policy.Spec.Egress) > 0
		}
	}
	return denies
}
