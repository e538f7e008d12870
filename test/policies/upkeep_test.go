package policies

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/postern-dev/postern/test/testbed"
)

func TestDriftIsRepaired(t *testing.T) {
	t.Parallel()
	s := newSite(t, "network-policies")
	s.guard("db", nil)
	s.start()
	db := s.server("db").port(8000)
	guarded := []verdict{allow(s.client("db"), db), deny(world, db)}
	waitFor(t, guarded...)

	for _, drift := range []func(*networkingv1.NetworkPolicy){
		func(*networkingv1.NetworkPolicy) {},
		func(p *networkingv1.NetworkPolicy) { p.Annotations = nil },
		func(p *networkingv1.NetworkPolicy) { p.Labels = nil },
		func(p *networkingv1.NetworkPolicy) { p.Labels["postern.dev/gateway"] = "another" },
	} {
		policy := &s.policiesNamed("postern-ingress-db")[0]
		policy.Spec.Ingress = []networkingv1.NetworkPolicyIngressRule{{}}
		drift(policy)
		_, err := s.policies().Update(t.Context(), policy, metav1.UpdateOptions{})
		must(t, err)
		waitFor(t, guarded...)
	}
	must(t, s.policies().Delete(t.Context(), s.policiesNamed("postern-ingress-db")[0].Name, metav1.DeleteOptions{}))
	waitFor(t, guarded...)
}

func TestPoliciesThatBecameObsoleteDuringDowntimeAreDeletedAndForeignOnesStay(t *testing.T) {
	t.Parallel()
	s := newSite(t, "network-policies")
	for _, name := range []string{"deleted", "disabled", "kept", "taken"} {
		s.guard(name, nil)
	}
	s.importPort("orders", 10001)
	s.start()
	s.settle()
	s.stop()

	s.deleteService("deleted")
	s.annotate("disabled", annotations{"network-policy": "false"})
	s.Delete(t, "orders")
	taken := s.policiesNamed("postern-ingress-taken")[0].Name
	must(t, s.policies().Delete(t.Context(), taken, metav1.DeleteOptions{}))
	var foreign []*networkingv1.NetworkPolicy
	for _, meta := range []metav1.ObjectMeta{
		{Name: taken},
		{Name: "of-another-gateway", Labels: map[string]string{"postern.dev/gateway": "another", "postern.dev/gateway-namespace": s.Name}},
	} {
		spec := networkingv1.NetworkPolicySpec{PodSelector: metav1.LabelSelector{MatchLabels: s.server("other").labels}}
		created, err := s.policies().Create(t.Context(), &networkingv1.NetworkPolicy{ObjectMeta: meta, Spec: spec}, metav1.CreateOptions{})
		must(t, err)
		foreign = append(foreign, created)
	}

	s.start()
	waitFor(t, allow(world, s.server("deleted").port(8000)), allow(world, s.server("disabled").port(8000)),
		allow(world, s.gateway().port(10001)), deny(world, s.server("kept").port(8000)))
	s.waitEvent("taken", "left alone")
	s.settle()
	for _, before := range foreign {
		if after := s.policiesNamed(before.Name); len(after) != 1 || after[0].ResourceVersion != before.ResourceVersion {
			t.Errorf("%s has become %v", before.Name, after)
		}
	}
}

func TestIrrelevantUpdatesAndRestartsWriteNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, "network-policies")
	shop := s.furtherNamespace()
	// These hold all that the API server might default or drop.
	s.guard("db",
		annotations{"client-namespaces": `[{}, "!legacy", "a in (y, x)", {matchLabels: {a: 1}, matchExpressions: []}]`, "world-ports": "53"},
		corev1.ServicePort{Name: "dns", Port: 53, Protocol: corev1.ProtocolUDP},
		corev1.ServicePort{Name: "http", Port: 80, TargetPort: intstr.FromString("app")})
	shop.guard("db", nil)
	s.importPort("orders", 10001)
	args := []string{"--network-policy-namespaces", shop.Name, "--default-deny-namespaces", s.Name, "--ingress-controller", "edge/app=nginx"}
	s.start(args...)
	s.annotate("orders", annotations{"alias": "remote"})
	waitFor(t, allow(s.client("remote"), s.gateway().port(10001)), deny(s.client("remote"), world.port(443)),
		deny(world, shop.server("db").port(8000)))
	s.stop()

	before := len(s.log.Writes("networkpolicies"))
	s.start(args...)
	s.annotate("db", annotations{"note": "irrelevant"})
	policy := &s.policiesNamed("postern-ingress-db")[0]
	policy.Labels["team"], policy.Annotations["note"] = "shop", "irrelevant"
	_, err := s.policies().Update(t.Context(), policy, metav1.UpdateOptions{})
	must(t, err)
	s.Apply(t, testbed.Allows("grant", "alice: {dial: [db:80]}"))
	shop.guard("marker", nil)
	waitFor(t, deny(world, shop.server("marker").port(8000)))
	s.stop()
	// The marker's own policy, and the one that lets the gateway out to it.
	if writes := s.log.Writes("networkpolicies")[before:]; len(writes) > 2 {
		t.Errorf("want only the marker's writes, got %q", writes)
	}
}

func TestAMalformedEditKeepsThePoliciesAndRaisesAnEvent(t *testing.T) {
	t.Parallel()
	s := newSite(t, "network-policies")
	s.guard("db", annotations{"alias": "stores"})
	s.importPort("orders", 10001)
	s.importPort("billing", 10002)
	s.start()
	s.annotate("orders", annotations{"alias": "stores"})
	db, orders := s.server("db").port(8000), s.gateway().port(10001)
	verdicts := []verdict{
		allow(s.client("stores"), db), deny(world, db), allow(s.client("stores"), orders), deny(world, orders),
		deny(world, s.gateway().port(10002)),
	}
	waitFor(t, verdicts...)

	s.assertNoWrites(func() {
		s.annotate("db", annotations{"network-policy": "ture"})
		s.annotate("orders", annotations{"client-namespaces": "[", "alias": "another"})
		s.Edit(t, "billing", func(cm *corev1.ConfigMap) { cm.Data["ports"] = "[" })
		s.waitEvent("db", `"ture" is neither true nor false`)
		s.waitEvent("orders", "postern.dev/client-namespaces")
		s.stop()
		s.annotate("db", annotations{"network-policy": "maybe"})
		s.start()
		s.waitEvent("db", "maybe")
	})
	must(t, judgeCluster(t, verdicts...))

	s.annotate("db", annotations{"network-policy": "true", "alias": "another"})
	waitFor(t, deny(s.client("stores"), db), allow(s.client("another"), db))
}

func TestATerminatingNamespaceKeepsItsPoliciesAndCausesNoErrors(t *testing.T) {
	s := newSite(t, anywhere)
	guarded, late := newNamespace(t), newNamespace(t)
	guarded.guard("db", nil)
	s.start()
	waitFor(t, deny(world, guarded.server("db").port(8000)))
	s.assertNoWrites(func() {
		guarded.terminate()
		s.stop()
		late.guard("db", nil)
		late.terminate()
		s.start()
	})
	if s.process.Stderr.Contains(late.Name) {
		t.Error("the gateway complains of the namespace")
	}
}

func TestATerminatingNamespaceThatIsNotWatchedCausesNoErrors(t *testing.T) {
	t.Parallel()
	s := newSite(t, "network-policies")
	shop := s.furtherNamespace()
	shop.guard("db", nil)
	shop.terminate()
	s.start("--network-policy-namespaces", shop.Name)
	testbed.Eventually(t, "the gateway has tried", func() bool { return len(s.log.Writes(shop.Name)) > 0 })
	s.settle()
	if s.process.Stderr.Contains(shop.Name + "/db") {
		t.Error("the gateway complains of the Service")
	}
}
