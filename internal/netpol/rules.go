package netpol

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
)

// clientsOf selects the pods that carry a Service's label. Users put that label on their pods, so the way a long name is shortened
// must never change. No other name has an underscore, and the hash is too long to find a collision.
func clientsOf(name string) metav1.LabelSelector {
	if len(name) > validation.DNS1123LabelMaxLength {
		name = fmt.Sprintf("%.46s_%.8x", name, sha256.Sum256([]byte(name)))
	}
	return metav1.LabelSelector{MatchLabels: map[string]string{"to.postern.dev/" + name: "allowed"}}
}

func (p Pods) peer() networkingv1.NetworkPolicyPeer {
	return networkingv1.NetworkPolicyPeer{
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: p.Namespace}},
		PodSelector:       &p.Selector,
	}
}

// admit returns the ingress rules of a target, and adds the egress policies that match them.
func (b *builder) admit(t *target) []networkingv1.NetworkPolicyIngressRule {
	all := t.policyPorts(func(corev1.ServicePort) bool { return true })
	from := []networkingv1.NetworkPolicyPeer{b.gateway.peer()}
	b.allowEgress(b.gateway, "the gateway", t, all)
	names := []string{t.name.Name}
	if t.Alias != "" && t.Alias != t.name.Name && !t.aliasTaken {
		names = append(names, t.Alias)
	}
	for _, name := range names {
		near, far := Pods{t.name.Namespace, clientsOf(name)}, clientsOf(t.name.Namespace+"."+name)
		from = append(from, near.peer())
		b.allowEgress(near, name, t, all)
		// The selectors are copied into the policy, so it follows changes of namespaces without being rewritten.
		for _, selector := range t.Namespaces {
			from = append(from, networkingv1.NetworkPolicyPeer{NamespaceSelector: &selector, PodSelector: &far})
		}
		for _, namespace := range b.denying {
			if t.admitsFrom(namespace) {
				b.allowEgress(Pods{namespace.Name, far}, t.name.Namespace+"."+name, t, all)
			}
		}
	}
	rules := []networkingv1.NetworkPolicyIngressRule{{From: from, Ports: all}}
	if ports := t.portsNamed(t.WorldPorts); ports != nil {
		rules = append(rules, networkingv1.NetworkPolicyIngressRule{Ports: ports})
	}
	for _, proxy := range b.proxies {
		if ports := t.portsBehind(proxy.backends[t.name]); ports != nil {
			rules = append(rules, networkingv1.NetworkPolicyIngressRule{From: []networkingv1.NetworkPolicyPeer{proxy.pods.peer()}, Ports: ports})
			b.allowEgress(proxy.pods, proxy.role, t, ports)
		}
	}
	return rules
}

func (t *target) admitsFrom(namespace *corev1.Namespace) bool {
	return slices.ContainsFunc(t.Namespaces, func(s metav1.LabelSelector) bool {
		selector, err := metav1.LabelSelectorAsSelector(&s)
		return err == nil && selector.Matches(labels.Merge(namespace.Labels, labels.Set{corev1.LabelMetadataName: namespace.Name}))
	})
}

// allowEgress adds an egress policy only where egress is already denied. Elsewhere it would block all other traffic of the pods, DNS
// included.
func (b *builder) allowEgress(clients Pods, role string, t *target, ports []networkingv1.NetworkPolicyPort) {
	if !slices.ContainsFunc(b.denying, func(namespace *corev1.Namespace) bool { return namespace.Name == clients.Namespace }) {
		return
	}
	policy := b.newPolicy(b.policyName(clients.Namespace, "egress-to-"+t.name.Name, t.name.Namespace, role), t.name, clients)
	policy.Spec.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeEgress}
	policy.Spec.Egress = []networkingv1.NetworkPolicyEgressRule{{To: []networkingv1.NetworkPolicyPeer{t.pods.peer()}, Ports: ports}}
}

func (t *target) portsNamed(names []string) []networkingv1.NetworkPolicyPort {
	return t.policyPorts(func(port corev1.ServicePort) bool {
		return slices.ContainsFunc(names, func(name string) bool { return isNamed(port, name) })
	})
}

func (t *target) portsBehind(backends []networkingv1.ServiceBackendPort) []networkingv1.NetworkPolicyPort {
	return t.policyPorts(func(port corev1.ServicePort) bool {
		return cmp.Or(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP &&
			slices.ContainsFunc(backends, func(backend networkingv1.ServiceBackendPort) bool {
				return backend.Number == port.Port || backend.Name != "" && backend.Name == port.Name
			})
	})
}

// policyPorts are the pods' ports, as a policy sees traffic after the Service has mapped it.
func (t *target) policyPorts(wanted func(corev1.ServicePort) bool) (ports []networkingv1.NetworkPolicyPort) {
	for _, port := range t.ports {
		if wanted(port) {
			ports = append(ports, networkingv1.NetworkPolicyPort{
				Protocol: new(cmp.Or(port.Protocol, corev1.ProtocolTCP)), Port: new(cmp.Or(port.TargetPort, intstr.FromInt32(port.Port))),
			})
		}
	}
	return ports
}
