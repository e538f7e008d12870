// Package netpol builds NetworkPolicies from Services and imports. It is pure: it
// imports no client, and the same input gives the same policies in the same order.
package netpol

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/postern-dev/postern/discovery"
)

// These are stored, and must not change.
const (
	// SourceLabel holds the namespace of the Service that a policy is for.
	SourceLabel        = "postern.dev/source-namespace"
	settingsAnnotation = "postern.dev/settings"
)

// Pods are some of a namespace's.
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
	// DefaultDeny are namespaces that deny egress, besides those annotated so.
	DefaultDeny []string

	Services   map[types.NamespacedName]*corev1.Service
	Ingresses  []*networkingv1.Ingress
	Namespaces []*corev1.Namespace
	Imports    []discovery.Import
	// Existing are the policies built before. They stand in for malformed annotations.
	Existing []*networkingv1.NetworkPolicy
}

// A Policy is one to be written, and the Service that it is for.
type Policy struct {
	*networkingv1.NetworkPolicy
	Service types.NamespacedName
}

// ErrNoGateway means that the gateway's pods cannot be named, so nothing can be built.
var ErrNoGateway = errors.New("the gateway's own Service is missing or has no selector")

// Build returns the policies, and what is wrong with each Service that has a fault.
func Build(in Input) ([]Policy, map[types.NamespacedName]error, error) {
	own := in.Services[in.Gateway]
	if own == nil || len(own.Spec.Selector) == 0 {
		return nil, nil, ErrNoGateway
	}
	b := builder{
		Input: in, gateway: Pods{own.Namespace, metav1.LabelSelector{MatchLabels: own.Spec.Selector}},
		faults: map[types.NamespacedName]error{}, lastGood: map[string]settings{}, backends: backendsOf(in.Ingresses),
	}
	for _, policy := range in.Existing {
		_ = json.Unmarshal([]byte(policy.Annotations[settingsAnnotation]), &b.lastGood) // adds to the map
	}
	b.denying = b.denyingNamespaces()

	imported := b.guardImports()
	for _, name := range slices.SortedFunc(maps.Keys(in.Services), compareNames) {
		if service := in.Services[name]; !imported[name] || len(service.Spec.Selector) > 0 {
			b.guardService(name, service)
		}
	}
	return slices.DeleteFunc(b.policies, func(p Policy) bool { return b.terminating[p.Namespace] }), b.faults, nil
}

func compareNames(a, b types.NamespacedName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

type builder struct {
	Input
	gateway     Pods
	lastGood    map[string]settings // by Service
	backends    map[types.NamespacedName][]string
	denying     []*corev1.Namespace
	terminating map[string]bool

	policies []Policy
	faults   map[types.NamespacedName]error
}

// A target is the pods and ports behind one Service.
type target struct {
	settings
	name  types.NamespacedName
	pods  Pods
	ports []corev1.ServicePort
}

// settingsOf falls back on the last that could be read, also for a Service that is out of sight.
func (b *builder) settingsOf(name types.NamespacedName) settings {
	service := b.Services[name]
	if service == nil {
		return b.lastGood[name.String()]
	}
	s, err := readSettings(service)
	if err != nil {
		b.faults[name] = err
		return b.lastGood[name.String()]
	}
	return s
}

func (b *builder) guardService(name types.NamespacedName, service *corev1.Service) {
	t := target{b.settingsOf(name), name, Pods{name.Namespace, metav1.LabelSelector{MatchLabels: service.Spec.Selector}}, service.Spec.Ports}
	switch {
	case t.Enabled == nil || !*t.Enabled || service.DeletionTimestamp != nil:
	case len(service.Spec.Selector) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName:
		b.faults[name] = errors.New("the Service selects no pods, so there are none to guard")
	case len(t.ports) == 0: // a rule with no ports would admit to all
		b.faults[name] = errors.New("the Service has no ports, so there are none to guard")
	default:
		policy := b.newPolicy(name, t.pods, "ingress", name.Name)
		policy.Spec.PolicyTypes, policy.Spec.Ingress = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}, b.admit(t)
		record(policy, map[string]settings{name.String(): t.settings})
	}
}

// guardImports puts all of the gateway's ports in one policy. It changes in one write, so
// the baseline is never missing, and a port that changes hands never admits the last
// import's clients.
func (b *builder) guardImports() (imported map[types.NamespacedName]bool) {
	ports := map[types.NamespacedName][]corev1.ServicePort{}
	for _, i := range b.Imports {
		for _, port := range i.Ports {
			ports[i.Service] = append(ports[i.Service], corev1.ServicePort{Name: port.Name, Port: int32(port.Port), TargetPort: intstr.FromInt32(int32(port.TargetPort))})
		}
	}
	imported = map[types.NamespacedName]bool{}
	guarded, recorded := map[uint16]bool{}, map[string]settings{}
	var rules []networkingv1.NetworkPolicyIngressRule
	for _, name := range slices.SortedFunc(maps.Keys(ports), compareNames) {
		imported[name] = true
		slices.SortFunc(ports[name], func(a, b corev1.ServicePort) int {
			return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.TargetPort.IntVal, b.TargetPort.IntVal))
		})
		t := target{b.settingsOf(name), name, b.gateway, ports[name]}
		if t.Enabled != nil || t.Alias != "" || t.Namespaces != nil || t.WorldPorts != nil {
			recorded[name.String()] = t.settings
		}
		if t.Enabled != nil && !*t.Enabled {
			continue
		}
		for _, port := range t.ports {
			guarded[uint16(port.TargetPort.IntVal)] = !slices.Contains(b.OpenPorts, uint16(port.TargetPort.IntVal))
		}
		rules = append(rules, b.admit(t)...)
	}
	policy := b.newPolicy(b.Gateway, b.gateway, "gateway", "")
	policy.Spec.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
	policy.Spec.Ingress = append([]networkingv1.NetworkPolicyIngressRule{{Ports: allPortsBut(guarded)}}, rules...)
	record(policy, recorded)
	return imported
}

func record(policy *networkingv1.NetworkPolicy, byService map[string]settings) {
	encoded, _ := json.Marshal(byService) // it holds nothing that can fail
	policy.Annotations = map[string]string{settingsAnnotation: string(encoded)}
}

// backendsOf returns, for each Service, the ports that Ingresses lead to.
func backendsOf(ingresses []*networkingv1.Ingress) map[types.NamespacedName][]string {
	ports := map[types.NamespacedName][]string{}
	for _, ingress := range ingresses {
		add := func(backend *networkingv1.IngressBackend) {
			if backend != nil && backend.Service != nil {
				name := types.NamespacedName{Namespace: ingress.Namespace, Name: backend.Service.Name}
				ports[name] = append(ports[name], cmp.Or(backend.Service.Port.Name, strconv.Itoa(int(backend.Service.Port.Number))))
			}
		}
		add(ingress.Spec.DefaultBackend)
		for _, rule := range ingress.Spec.Rules {
			for _, path := range cmp.Or(rule.HTTP, &networkingv1.HTTPIngressRuleValue{}).Paths {
				add(&path.Backend)
			}
		}
	}
	return ports
}

// denyingNamespaces makes up a Namespace for one that is declared but out of sight.
func (b *builder) denyingNamespaces() []*corev1.Namespace {
	denying := map[string]*corev1.Namespace{}
	for _, name := range b.DefaultDeny {
		if b.Namespaces == nil {
			denying[name] = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
		}
	}
	b.terminating = map[string]bool{}
	for _, namespace := range b.Namespaces {
		b.terminating[namespace.Name] = namespace.DeletionTimestamp != nil
		if denies, _ := readBool(namespace.Annotations[defaultDenyAnnotation]); denies || slices.Contains(b.DefaultDeny, namespace.Name) {
			denying[namespace.Name] = namespace
		}
	}
	return slices.SortedFunc(maps.Values(denying), func(a, b *corev1.Namespace) int { return cmp.Compare(a.Name, b.Name) })
}
