package policies

import (
	"cmp"
	"errors"
	"fmt"
	"testing"

	"github.com/mattfenwick/cyclonus/pkg/matcher"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/postern-dev/postern/test/testbed"
)

// A pod exists only for the evaluator. The zero pod is outside the cluster.
type pod struct {
	namespace string
	labels    labels.Set
}

var world pod

// A port is one of a pod, by number and, if the pod gives it one, by name.
type port struct {
	pod      pod
	number   int
	name     string
	protocol corev1.Protocol
}

func (p pod) port(number int) port { return port{pod: p, number: number} }

// A verdict is the expected result of one connection.
type verdict struct {
	from    pod
	to      port
	allowed bool
}

func allow(from pod, to port) verdict { return verdict{from, to, true} }
func deny(from pod, to port) verdict  { return verdict{from, to, false} }

// judge returns the verdicts with which cyclonus disagrees.
func judge(policies []networkingv1.NetworkPolicy, namespaces []corev1.Namespace, verdicts ...verdict) (wrong error) {
	peer := func(p pod) *matcher.TrafficPeer {
		peer := &matcher.TrafficPeer{IP: "192.0.2.1"}
		for _, namespace := range namespaces {
			if namespace.Name == p.namespace {
				peer.Internal = &matcher.InternalPeer{Namespace: p.namespace, NamespaceLabels: namespace.Labels, PodLabels: p.labels}
			}
		}
		return peer
	}
	var pointers []*networkingv1.NetworkPolicy
	for _, policy := range policies {
		pointers = append(pointers, &policy)
	}
	// Its simplifier has no support for ranges of ports.
	evaluator := matcher.BuildNetworkPolicies(false, pointers)
	for _, v := range verdicts {
		result := evaluator.IsTrafficAllowed(&matcher.Traffic{
			Source: peer(v.from), Destination: peer(v.to.pod),
			ResolvedPort: v.to.number, ResolvedPortName: v.to.name, Protocol: cmp.Or(v.to.protocol, corev1.ProtocolTCP),
		})
		if result.IsAllowed() != v.allowed {
			wrong = errors.Join(wrong, fmt.Errorf("%v to %v: want allowed=%t", v.from, v.to, v.allowed))
		}
	}
	return wrong
}

// judgeCluster judges by all the policies on the API server, whoever wrote them.
func judgeCluster(t *testing.T, verdicts ...verdict) error {
	t.Helper()
	client := testbed.SharedCluster(t).Client
	policies, err := client.NetworkingV1().NetworkPolicies(metav1.NamespaceAll).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	namespaces, err := client.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{})
	must(t, err)
	return judge(policies.Items, namespaces.Items, verdicts...)
}

// waitFor waits until the verdicts all hold at one moment.
func waitFor(t *testing.T, verdicts ...verdict) {
	t.Helper()
	testbed.Retry(t, "the verdicts hold", func() (any, error) { return nil, judgeCluster(t, verdicts...) })
}

func TestTheEvaluatorSupportsPortRanges(t *testing.T) {
	t.Parallel()
	meta, server := metav1.ObjectMeta{Namespace: "shop", Name: "shop"}, pod{namespace: "shop"}
	policy := networkingv1.NetworkPolicy{ObjectMeta: meta, Spec: networkingv1.NetworkPolicySpec{
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
		Ingress: []networkingv1.NetworkPolicyIngressRule{
			{Ports: []networkingv1.NetworkPolicyPort{{Port: new(intstr.FromInt32(10)), EndPort: new(int32(20))}}},
		},
	}}
	must(t, judge([]networkingv1.NetworkPolicy{policy}, []corev1.Namespace{{ObjectMeta: meta}},
		deny(world, server.port(9)), allow(world, server.port(10)), allow(world, server.port(15)),
		allow(world, server.port(20)), deny(world, server.port(21))))
}
