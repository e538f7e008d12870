package netpol

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/postern-dev/postern/discovery"
)

// clientsOf selects the pods that carry a Service's label. Users put that label on their
// pods, so how a long name is shortened must never change.
func clientsOf(name string) metav1.LabelSelector {
	if len(name) > validation.DNS1123LabelMaxLength {
		name = fmt.Sprintf("%.57s-%.5s", name, fmt.Sprintf("%x", sha256.Sum256([]byte(name))))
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
func (b *builder) admit(t target) []networkingv1.NetworkPolicyIngressRule {
	all := t.policyPorts(func(corev1.ServicePort) bool { return true })
	from := []networkingv1.NetworkPolicyPeer{b.gateway.peer()}
	b.letOut(b.gateway, "gateway", t, all)
	for _, name := range slices.Compact([]string{t.name.Name, cmp.Or(t.Alias, t.name.Name)}) {
		near, far := Pods{t.name.Namespace, clientsOf(name)}, clientsOf(t.name.Namespace+"."+name)
		from = append(from, near.peer())
		b.letOut(near, name, t, all)
		// The selectors go into the policy as they are, so it follows namespaces with no write.
		for _, selector := range t.Namespaces {
			from = append(from, networkingv1.NetworkPolicyPeer{NamespaceSelector: &selector, PodSelector: &far})
		}
		for _, namespace := range b.denying {
			if t.admitsFrom(namespace) {
				b.letOut(Pods{namespace.Name, far}, t.name.Namespace+"."+name, t, all)
			}
		}
	}
	rules := []networkingv1.NetworkPolicyIngressRule{{From: from, Ports: all}}
	if ports := t.portsNamed(t.WorldPorts); ports != nil {
		rules = append(rules, networkingv1.NetworkPolicyIngressRule{Ports: ports})
	}
	if ports := t.portsNamed(b.backends[t.name]); ports != nil && b.IngressController != nil {
		rules = append(rules, networkingv1.NetworkPolicyIngressRule{From: []networkingv1.NetworkPolicyPeer{b.IngressController.peer()}, Ports: ports})
		b.letOut(*b.IngressController, "ingress", t, ports)
	}
	return rules
}

func (t target) admitsFrom(namespace *corev1.Namespace) bool {
	return slices.ContainsFunc(t.Namespaces, func(s metav1.LabelSelector) bool {
		selector, err := metav1.LabelSelectorAsSelector(&s)
		return err == nil && selector.Matches(labels.Merge(namespace.Labels, labels.Set{corev1.LabelMetadataName: namespace.Name}))
	})
}

// letOut adds an egress policy only where egress is denied already. Elsewhere it would
// cut the pods off from everything else, DNS included.
func (b *builder) letOut(clients Pods, who string, t target, ports []networkingv1.NetworkPolicyPort) {
	if !slices.ContainsFunc(b.denying, func(namespace *corev1.Namespace) bool { return namespace.Name == clients.Namespace }) {
		return
	}
	policy := b.newPolicy(t.name, clients, "egress-to", t.name.Name, who, clients.Selector.String(), t.pods.Namespace, t.pods.Selector.String())
	policy.Spec.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeEgress}
	policy.Spec.Egress = []networkingv1.NetworkPolicyEgressRule{{To: []networkingv1.NetworkPolicyPeer{t.pods.peer()}, Ports: ports}}
}

// newPolicy names a policy by its role and subject, and by a hash of all that sets it apart.
func (b *builder) newPolicy(service types.NamespacedName, pods Pods, role, subject string, apart ...string) *networkingv1.NetworkPolicy {
	hash := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", b.Gateway, service, role, apart))
	policy := &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprintf("%s-%.4x", strings.TrimSuffix(b.Gateway.Name+"-"+role+"-"+subject, "-"), hash), Namespace: pods.Namespace,
			Labels: labels.Merge(discovery.Labels(b.Gateway), labels.Set{SourceLabel: service.Namespace}),
		},
		Spec: networkingv1.NetworkPolicySpec{PodSelector: pods.Selector},
	}
	b.policies = append(b.policies, Policy{policy, service})
	return policy
}

func (t target) portsNamed(names []string) []networkingv1.NetworkPolicyPort {
	return t.policyPorts(func(port corev1.ServicePort) bool {
		return slices.ContainsFunc(names, func(name string) bool { return isNamed(port, name) })
	})
}

// policyPorts are the pods' ports, as a policy sees traffic after the Service has mapped it.
func (t target) policyPorts(wanted func(corev1.ServicePort) bool) (ports []networkingv1.NetworkPolicyPort) {
	for _, port := range t.ports {
		if wanted(port) {
			ports = append(ports, networkingv1.NetworkPolicyPort{
				Protocol: new(cmp.Or(port.Protocol, corev1.ProtocolTCP)), Port: new(cmp.Or(port.TargetPort, intstr.FromInt32(port.Port))),
			})
		}
	}
	return ports
}

// allPortsBut leaves open whatever may come to listen: rules, and the ports of ssh -R.
func allPortsBut(guarded map[uint16]bool) []networkingv1.NetworkPolicyPort {
	ports := []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolUDP)}} // a sidecar's
	first := 1
	for port := 1; port <= math.MaxUint16+1; port++ {
		if port <= math.MaxUint16 && !guarded[uint16(port)] {
			continue
		}
		if first < port {
			open := networkingv1.NetworkPolicyPort{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt(first))}
			if first < port-1 {
				open.EndPort = new(int32(port - 1))
			}
			ports = append(ports, open)
		}
		first = port + 1
	}
	return ports
}
