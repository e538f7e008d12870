package policies

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/postern-dev/postern/test/testbed"
)

func TestWhoReachesWhom(t *testing.T) {
	s := newSite(t, anywhere)
	shop, friends, strangers, edge := newNamespace(t), newNamespace(t), newNamespace(t), newNamespace(t)
	friends.patch(`{"labels": {"team": "friends"}}`)
	shop.guard("db", annotations{"client-namespaces": "team=friends", "alias": "stores"})
	shop.guard("cache", annotations{"alias": "stores"})
	shop.guard("web", annotations{"world-ports": "public"},
		corev1.ServicePort{Name: "http", Port: 80, TargetPort: intstr.FromString("app")},
		corev1.ServicePort{Name: "public", Port: 443, TargetPort: intstr.FromInt32(8443)},
		corev1.ServicePort{Name: "stats", Port: 9100})
	shop.guard("fallback", nil)
	shop.guard("plain", annotations{"network-policy": "false"})
	shop.applyYAML(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: shop}, spec: {
defaultBackend: {service: {name: fallback, port: {number: 80}}},
rules: [{host: bare.example.com}, {http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}]}}]}}`)
	s.importPort("orders", 10001)
	s.importPort("billing", 10002)
	s.start("--ingress-controller", edge.Name+"/app=nginx")
	s.annotate("orders", annotations{"client-namespaces": "team=friends"})

	clients := map[string]pod{
		"db": shop.client("db"), "web": shop.client("web"), "alias": shop.client("stores"), "unlabelled": shop.unlabelled(),
		"friend": friends.client(shop.Name + ".db"), "friend-alias": friends.client(shop.Name + ".stores"),
		"friend-short-label": friends.client("db"), "friend-unlabelled": friends.unlabelled(), "stranger": strangers.client(shop.Name + ".db"),
		"gateway": s.gateway(), "false-gateway": {strangers.Name, s.gateway().labels},
		"ingress": edge.server("nginx"), "false-ingress": shop.server("nginx"), "beside-ingress": edge.unlabelled(),
		"orders": s.client("orders"), "friend-orders": friends.client(s.Name + ".orders"), "billing": s.client("billing"),
		"world": world,
	}
	const everyone = "*"
	var verdicts []verdict
	for _, row := range []struct {
		to       port
		admitted string
	}{
		{shop.server("db").port(8000), "gateway db alias friend friend-alias"},
		{shop.server("db").port(80), ""}, // the Service's port is not the pod's
		{port{pod: shop.server("db"), number: 8000, protocol: corev1.ProtocolUDP}, ""},
		{shop.server("cache").port(8000), "gateway alias"},
		{port{pod: shop.server("web"), number: 3000, name: "app"}, "gateway web ingress"},
		{port{pod: shop.server("web"), number: 3001, name: "http"}, ""},
		{shop.server("web").port(8443), everyone},
		{shop.server("web").port(9100), "gateway web"},
		{shop.server("fallback").port(8000), "gateway ingress"},
		{shop.server("plain").port(8000), everyone},
		{s.gateway().port(10001), "gateway orders friend-orders"},
		{s.gateway().port(10002), "gateway billing"},
		{s.gateway().port(2222), everyone},  // SSH
		{s.gateway().port(8080), everyone},  // probes and metrics
		{s.gateway().port(10000), everyone}, // reverse listeners and rules
		{s.gateway().port(10003), everyone},
		{s.gateway().port(65535), everyone},
		{port{pod: strangers.server("dns"), number: 53, protocol: corev1.ProtocolUDP}, everyone},
	} {
		for name, client := range clients {
			verdicts = append(verdicts, verdict{client, row.to, row.admitted == everyone || slices.Contains(strings.Fields(row.admitted), name)})
		}
	}
	waitFor(t, verdicts...)
}

func TestAReusedPortNeverAdmitsThePreviousImportsClients(t *testing.T) {
	t.Parallel()
	s := newSite(t, "network-policies")
	versions, err := s.policies().Watch(t.Context(), metav1.ListOptions{})
	must(t, err)
	defer versions.Stop()
	s.importPort("old", 10001)
	s.start()
	reused := s.gateway().port(10001)
	waitFor(t, allow(s.client("old"), reused), deny(world, reused))

	s.Apply(t, testbed.Import("old", "new", testbed.ImportPort("", 80, 10001)))
	waitFor(t, allow(s.client("new"), reused), deny(s.client("old"), reused))

	// Each version must be sound by itself.
	namespaces := []corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: s.Name, Labels: labels.Set{corev1.LabelMetadataName: s.Name}}}}
	for handedOver := false; !handedOver; {
		version := []networkingv1.NetworkPolicy{*(<-versions.ResultChan()).Object.(*networkingv1.NetworkPolicy)}
		handedOver = judge(version, namespaces, allow(s.client("new"), reused)) == nil
		must(t, judge(version, namespaces, verdict{s.client("old"), reused, !handedOver}, deny(world, reused),
			allow(world, s.gateway().port(2222))))
	}

	s.Delete(t, "old")
	waitFor(t, allow(world, reused))
}

func TestEgressPoliciesFollowDefaultDenyNamespaces(t *testing.T) {
	s := newSite(t, anywhere)
	s.guard("db", annotations{"client-namespaces": "egress=db"})
	s.importPort("orders", 10001)
	s.denyEgress()
	s.start()
	db, orders := s.server("db").port(8000), s.gateway().port(10001)
	dns, outside := port{number: 53, protocol: corev1.ProtocolUDP}, world.port(443)
	waitFor(t, allow(s.client("db"), db), allow(s.gateway(), db), allow(s.client("orders"), orders),
		allow(s.client("db"), dns), deny(s.client("db"), outside), deny(s.client("db"), orders))

	strict, lax := newNamespace(t), newNamespace(t)
	label := s.Name + ".db"
	strict.denyEgress()
	lax.patch(`{"labels": {"egress": "db"}}`)
	strict.patch(`{"labels": {"egress": "db"}}`)
	waitFor(t, allow(strict.client(label), db), deny(strict.client(label), outside), deny(strict.unlabelled(), db),
		allow(lax.client(label), db), allow(lax.client(label), dns), allow(lax.client(label), outside))

	before := strict.policiesNamed("postern-")
	strict.patch(`{"annotations": {"postern.dev/default-deny": "ture"}}`)
	strict.waitEvent(strict.Name, "ture") // which comes after the writes
	if after := strict.policiesNamed("postern-"); !reflect.DeepEqual(before, after) {
		t.Errorf("a malformed annotation changed %v to %v", before, after)
	}

	strict.patch(`{"labels": {"egress": "other"}, "annotations": {"postern.dev/default-deny": "true"}}`)
	waitFor(t, deny(strict.client(label), db))
	testbed.Eventually(t, "the egress policy is gone", func() bool { return len(strict.policiesNamed("postern-")) == 0 })
}

func TestAFurtherNamespaceNeedsOnlyItsOwnRights(t *testing.T) {
	t.Parallel()
	s := newSite(t, "network-policies")
	shop, forbidden := s.furtherNamespace(), newNamespace(t)
	shop.guard("db", nil)
	shop.guard("slip", annotations{"alias": "Not a name"})
	shop.denyEgress()
	s.start("--network-policy-namespaces", forbidden.Name+","+shop.Name, "--default-deny-namespaces", shop.Name, "--ingress-controller",
		"edge/app=nginx")
	db := shop.server("db").port(8000)
	waitFor(t, allow(shop.client("db"), db), allow(s.gateway(), db), deny(world, db))
	shop.waitEvent("slip", "postern.dev/alias")
	s.process.WaitLog("not allowed to list", forbidden.Name)

	shop.deleteService("db")
	waitFor(t, allow(world, db))
}

func TestALongServiceNameGetsAValidShortLabel(t *testing.T) {
	t.Parallel()
	s := newSite(t, "network-policies")
	friends, name, twin := newNamespace(t), strings.Repeat("a", 63), strings.Repeat("a", 62)+"b"
	s.guard(name, annotations{"client-namespaces": "{}"})
	s.guard(twin, annotations{"client-namespaces": "{}"})
	s.start()
	full := s.Name + "." + name
	friend := friends.client(fmt.Sprintf("%.46s_%.8x", full, sha256.Sum256([]byte(full))))
	waitFor(t, allow(s.client(name), s.server(name).port(8000)), allow(friend, s.server(name).port(8000)),
		deny(world, s.server(name).port(8000)), deny(friend, s.server(twin).port(8000)))
}

func TestImportsFromAPeerAreGuardedLikeAnyOther(t *testing.T) {
	t.Parallel()
	cluster := testbed.SharedCluster(t)
	east, west := testbed.NewSite(t, cluster, "east"), testbed.NewSite(t, cluster, "west", "network-policies")
	west.Dials(east)
	east.Apply(t, testbed.Allows("grant", `west: {services: [{namespace: %s, selector: shared=yes}]}`, east.Name))
	west.Apply(t, testbed.ImportFrom("all", east, "*"), testbed.ImportFrom("web", east, "web"))
	east.Start()
	west.Start()
	importer := namespace{west.Namespace, t}
	gateway := pod{west.Name, west.Installation.Deployment.Spec.Template.Labels}
	share := func(name, clusterIP string) {
		service := testbed.PodService(name, map[string]string{"shared": "yes"}, 7000)
		service.Spec.ClusterIP = clusterIP
		_, err := cluster.Client.CoreV1().Services(east.Name).Create(t.Context(), service, metav1.CreateOptions{})
		must(t, err)
	}

	share("db", "")
	db := gateway.port(20000)
	waitFor(t, allow(importer.client("db"), db), deny(importer.unlabelled(), db), deny(world, db))
	share("web", corev1.ClusterIPNone)
	east.PublishPods(t, "web", true, true)
	for _, pod := range []port{gateway.port(20001), gateway.port(20002)} {
		waitFor(t, allow(importer.client("web"), pod), deny(importer.client("db"), pod), deny(importer.client("web"), db), deny(world, pod))
	}
}
