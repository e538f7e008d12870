package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestForeignServiceIsNeverTouchedAndTheImportWaitsForItsName(t *testing.T) {
	t.Parallel()
	s := newImportSite(t)
	// ferry's label counts for nothing without --ferry-compat.
	foreign := s.createService("postgres", map[string]string{ferryGenerated: "ferry-tunnel"}, corev1.ServicePort{Name: "pg", Port: 5432})
	s.Apply(t, postgresImport())
	s.start()

	s.gateway.WaitLog("postgres", notOurs)
	s.settle()
	s.assertUntouched(foreign, "pg:5432")
	s.Delete(t, "db")
	s.settle()
	s.assertUntouched(foreign, "pg:5432")

	s.Apply(t, postgresImport())
	s.settle()
	must(t, s.services().Delete(t.Context(), "postgres", metav1.DeleteOptions{}))
	s.waitImported("postgres", postgresRoute)
}

// notOurs is in the reason why an import cannot have a Service.
const notOurs = "exists"

func TestServiceThatIsTakenOverLosesTheGatewaysEndpoints(t *testing.T) {
	t.Parallel()
	s := startImportSite(t)
	service := s.service("postgres")
	service.Labels = nil
	service, err := s.services().Update(t.Context(), service, metav1.UpdateOptions{})
	must(t, err)

	s.waitImported("postgres", "pg:5432")
	s.Delete(t, "db")
	s.settle()
	s.assertUntouched(service, "pg:5432")
}

func TestServiceOfAPosternInAnotherNamespaceIsNeverTouched(t *testing.T) {
	t.Parallel()
	owner, rival := startImportSite(t), newImportSite(t)
	service := owner.service("postgres")
	rival.mayImportInto(owner.importNamespace)
	rival.Apply(t, owner.into(testbed.Import("db", "postgres", testbed.ImportPort("pg", 5432, 10002))))
	rival.start("--import-namespaces", owner.Name)

	rival.gateway.WaitLog("postgres", notOurs)
	rival.settle()
	owner.assertUntouched(service, postgresRoute)
	rival.Delete(t, "db")
	rival.settle()
	owner.assertUntouched(service, postgresRoute)
}

func TestTwoPosternsInOneNamespaceLeaveEachOthersServicesAlone(t *testing.T) {
	t.Parallel()
	s := startImportSite(t)
	service := s.service("postgres")
	s.Publish(t, "second", "192.0.2.2")
	for _, cm := range []*corev1.ConfigMap{
		testbed.Import("second-db", "postgres", testbed.ImportPort("pg", 5432, 10002)),
		testbed.Import("second-cache", "cache", testbed.ImportPort("", 6379, 10003)),
	} {
		s.Apply(t, relabelled("example.com/second", cm))
	}
	s.start("--service-name", "second", "--label-key", "example.com/second", "--identity", testbed.NewKey(t).Path)

	const cacheRoute = ":6379 -> 192.0.2.2:10003"
	cache := s.waitImported("cache", cacheRoute)
	s.gateway.WaitLog("postgres", notOurs)
	s.settle()
	s.assertUntouched(service, postgresRoute)
	s.assertUntouched(cache, cacheRoute)
}

// relabelled moves a ConfigMap's kind to another label.
func relabelled(labelKey string, cm *corev1.ConfigMap) *corev1.ConfigMap {
	cm.Labels = map[string]string{labelKey: cm.Labels[testbed.LabelKey]}
	return cm
}

func TestListedNamespaceWithoutRightsSaysWhyHoldsUpNoOtherAndIsServedOnceItHasThem(t *testing.T) {
	t.Parallel()
	s, open, closed := newImportSite(t), newImportNamespace(t), newImportNamespace(t)
	s.mayImportInto(open)
	port := testbed.ImportPort("pg", 5432, 10001)
	s.Apply(t, postgresImport(), open.into(testbed.Import("open", "postgres", port)), closed.into(testbed.Import("closed", "postgres", port)))
	s.start("--import-namespaces", open.Name+","+closed.Name)

	s.waitImported("postgres", postgresRoute)
	open.waitImported("postgres", postgresRoute)
	s.gateway.WaitLog(closed.Name, "forbidden")

	s.mayImportInto(closed)
	closed.waitImported("postgres", postgresRoute)
	s.Delete(t, "open")
	open.waitGone("postgres")
}

func TestImportAnywhereMovesAnImportAndCleansUpInAnyNamespace(t *testing.T) {
	t.Parallel()
	s := importSiteOf(t, testbed.SharedCluster(t).NewNamespace(t).Install(t, "import-anywhere"))
	from, to := newImportNamespace(t), newImportNamespace(t)
	s.Apply(t, from.into(postgresImport()))
	s.start()
	from.waitImported("postgres", postgresRoute)

	s.stop()
	s.Apply(t, to.into(postgresImport()))
	s.start()
	to.waitImported("postgres", postgresRoute)
	from.waitGone("postgres")
}
