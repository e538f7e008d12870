package netpol

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
)

// The annotations of a policy. They and its name are stored, and must not change.
const (
	serviceAnnotation  = "postern.dev/service"
	settingsAnnotation = "postern.dev/settings"
)

// policyName ends in a hash of everything that distinguishes a policy from others.
func (b *builder) policyName(namespace, role string, apart ...string) types.NamespacedName {
	hash := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", b.Gateway, role, apart))
	return types.NamespacedName{Namespace: namespace, Name: fmt.Sprintf("%s-%s-%.5x", b.Gateway.Name, role, hash)}
}

func (b *builder) servicePolicyName(service types.NamespacedName) types.NamespacedName {
	return b.policyName(service.Namespace, "ingress-"+service.Name)
}

func (b *builder) gatewayPolicyName() types.NamespacedName {
	return b.policyName(b.Gateway.Namespace, "gateway")
}

func (b *builder) newPolicy(name, service types.NamespacedName, pods Pods) *networkingv1.NetworkPolicy {
	policy := &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{
			Name: name.Name, Namespace: name.Namespace,
			Labels: discovery.Labels(b.Gateway), Annotations: map[string]string{serviceAnnotation: service.String()},
		},
		Spec: networkingv1.NetworkPolicySpec{PodSelector: pods.Selector},
	}
	b.policies = append(b.policies, Policy{policy, service})
	return policy
}

// ServiceOf returns the Service that a policy was built for, or the zero name.
func ServiceOf(policy *networkingv1.NetworkPolicy) types.NamespacedName {
	if namespace, name, _ := strings.Cut(policy.Annotations[serviceAnnotation], "/"); namespace != "" && name != "" {
		return types.NamespacedName{Namespace: namespace, Name: name}
	}
	return types.NamespacedName{}
}

func record(policy *networkingv1.NetworkPolicy, byService map[string]settings) {
	encoded, _ := json.Marshal(byService) // no field can fail to marshal
	policy.Annotations[settingsAnnotation] = string(encoded)
}

// recordedOn reads only one policy, so that a policy in one namespace cannot affect the Services of another.
func (b *builder) recordedOn(name types.NamespacedName) (byService map[string]settings) {
	if policy := b.Existing[name]; policy == nil || json.Unmarshal([]byte(policy.Annotations[settingsAnnotation]), &byService) != nil {
		return nil
	}
	return byService
}
