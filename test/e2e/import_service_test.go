package e2e

import (
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestImportBecomesAServiceWithNoSelectorUntilItIsUnlabelled(t *testing.T) {
	t.Parallel()
	s, cm := newImportSite(t), postgresImport()
	cm.Labels["app.kubernetes.io/instance"] = "shop" // on a generated object, Argo CD would prune by it
	s.start()
	s.Apply(t, cm)

	service := s.waitImported("postgres", postgresRoute)
	if len(service.Spec.Selector) > 0 || service.Spec.Type != corev1.ServiceTypeClusterIP {
		t.Errorf("want a ClusterIP with no selector, got %v", service.Spec)
	}
	for _, labels := range []map[string]string{service.Labels, s.slicesOf("postgres")[0].Labels} {
		if labels["postern.dev/gateway"] != "postern" || labels["postern.dev/gateway-namespace"] != s.Name ||
			labels["app.kubernetes.io/instance"] != "" {
			t.Errorf("want the gateway's labels and none of the ConfigMap's, got %v", labels)
		}
	}

	s.Edit(t, "db", removeLabels)
	s.waitGone("postgres")
}

func TestImportFollowsTheGatewaysReadyAddressesOfBothFamiliesDownToNone(t *testing.T) {
	t.Parallel()
	s := startImportSite(t)
	service := s.service("postgres")

	s.Publish(t, "postern", podIP, "192.0.2.2", "2001:db8::1")
	s.waitImported("postgres", postgresRoute, "pg:5432 -> 192.0.2.2:10001", "pg:5432 -> [2001:db8::1]:10001")

	for _, slice := range s.slicesOf("postern") {
		slice.Endpoints[0].Conditions.Ready = new(false)
		_, err := s.slices().Update(t.Context(), &slice, metav1.UpdateOptions{})
		must(t, err)
	}
	s.waitImported("postgres", "pg:5432 -> 192.0.2.2:10001")

	s.Publish(t, "postern")
	s.waitImported("postgres", "pg:5432")

	s.Publish(t, "postern", "2001:db8::2")
	assertSameService(t, service, s.waitImported("postgres", "pg:5432 -> [2001:db8::2]:10001"))
}

func TestPortNamesOfServiceAndSlicesMatchTheEmptyNameIncluded(t *testing.T) {
	t.Parallel()
	s := startImportSite(t)
	service := s.service("postgres")
	for _, name := range []string{"", "renamed"} {
		s.Apply(t, testbed.Import("db", "postgres", testbed.ImportPort(name, 5432, 10001)))
		assertSameService(t, service, s.waitImported("postgres", name+":5432 -> "+podIP+":10001"))
		testbed.Eventually(t, "no slice of the old name is left", func() bool { return len(s.slicesOf("postgres")) == 1 })
	}
}

func TestSeveralConfigMapsFeedOneService(t *testing.T) {
	t.Parallel()
	s := startImportSite(t)
	service := s.service("postgres")
	const metrics, admin = "metrics:9187 -> " + podIP + ":10002", "admin:8008 -> " + podIP + ":10003"

	s.Apply(t, testbed.Import("db-more", "postgres", testbed.ImportPort("metrics", 9187, 10002), testbed.ImportPort("admin", 8008, 10003)))
	s.waitImported("postgres", postgresRoute, metrics, admin)

	s.Delete(t, "db")
	assertSameService(t, service, s.waitImported("postgres", metrics, admin))

	s.Delete(t, "db-more")
	s.waitGone("postgres")
}

func TestConflictingImportsResolveByConfigMapNameWhicheverCameFirst(t *testing.T) {
	t.Parallel()
	s := startImportSite(t)

	s.Apply(t, testbed.Import("z-latecomer", "postgres", testbed.ImportPort("pg", 5432, 10003)))
	s.gateway.WaitLog("z-latecomer", "5432", "db")
	s.settle()
	s.waitImported("postgres", postgresRoute)

	s.Apply(t, testbed.Import("a-latecomer", "postgres", testbed.ImportPort("pg", 5432, 10002)))
	s.waitImported("postgres", "pg:5432 -> "+podIP+":10002")
	s.gateway.WaitLog("db: ", "5432", "a-latecomer")

	s.Delete(t, "a-latecomer")
	s.Delete(t, "db")
	s.waitImported("postgres", "pg:5432 -> "+podIP+":10003")
}

func TestImportOfUDPOrIntoAnUnlistedNamespaceSaysWhyAndDisturbsNoOther(t *testing.T) {
	t.Parallel()
	s, other := startImportSite(t), newImportNamespace(t)
	s.mayImportInto(other) // so that only the flag stands in the way
	bystander := s.service("postgres")

	s.Apply(t,
		testbed.Import("resolver", "dns", `{"port": 53, "protocol": "UDP", "targetPort": 10053}`),
		other.into(testbed.Import("trespasser", "cache", testbed.ImportPort("", 6379, 10002))))
	s.gateway.WaitLog("resolver: ports", "UDP", "TCP")
	s.gateway.WaitLog("trespasser: import_service_namespace", other.Name, "--import-namespaces")
	s.settle()
	if s.service("dns") != nil || s.service("cache") != nil || other.service("cache") != nil {
		t.Error("an invalid import became a Service")
	}
	s.assertUntouched(bystander, postgresRoute)
}

func TestImportsTargetPortGoesToAClientOnlyByAGrantOfExactlyThatPort(t *testing.T) {
	t.Parallel()
	s, key, addr := newImportSite(t), testbed.NewKey(t), testbed.FreeAddr(t)
	port, err := strconv.Atoi(testbed.Port(addr))
	must(t, err)
	s.Apply(t,
		testbed.Authorized("alice-key", "alice", key.Line), testbed.Allows("alice-ports", `alice: {listen: ["127.0.0.1:1024-65535"]}`),
		testbed.Authorized("east-key", "east", key.Line), testbed.Allows("east-port", "east: {listen: [%q]}", addr))
	s.start()
	alice := s.gateway.Login("alice", key)
	hold := func(client *testbed.Client) *testbed.Stream {
		listener, err := client.Listen("tcp", addr)
		must(t, err)
		testbed.Serve(t, listener, testbed.Echo)
		return echoing(t, addr)
	}
	squatted := hold(alice)

	s.Apply(t, testbed.Import("db", "postgres", testbed.ImportPort("pg", 5432, port)))
	squatted.WaitClosed()
	waitReleased(t, addr)
	assertCannotListen(t, s.gateway.Login("alice", key), addr)
	hold(s.gateway.Login("east", key))
}
