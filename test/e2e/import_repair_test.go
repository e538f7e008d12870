package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestDriftOfAnImportIsRepaired(t *testing.T) {
	t.Parallel()
	s, ctx := startImportSite(t), t.Context()
	original := s.service("postgres")

	edited := original.DeepCopy()
	edited.Spec.Ports[0].Port, edited.Spec.Selector = 1, map[string]string{"app": "impostor"}
	edited.Annotations = map[string]string{"example.com/owner": "shop"}
	_, err := s.services().Update(ctx, edited, metav1.UpdateOptions{})
	must(t, err)
	repaired := s.waitImported("postgres", postgresRoute)
	assertSameService(t, original, repaired)
	if len(repaired.Spec.Selector) > 0 || repaired.Annotations["example.com/owner"] != "shop" {
		t.Errorf("want the selector gone and the annotation kept, got %v", repaired)
	}

	slice := s.slicesOf("postgres")[0]
	slice.Endpoints[0].Addresses = []string{"192.0.2.99"}
	_, err = s.slices().Update(ctx, &slice, metav1.UpdateOptions{})
	must(t, err)
	s.waitImported("postgres", postgresRoute)

	must(t, s.slices().Delete(ctx, slice.Name, metav1.DeleteOptions{}))
	s.waitImported("postgres", postgresRoute)

	must(t, s.services().Delete(ctx, "postgres", metav1.DeleteOptions{}))
	s.waitImported("postgres", postgresRoute)
}

func TestAChangedServiceTypeIsRestoredAndThenNotWrittenAgain(t *testing.T) {
	t.Parallel()
	s := startImportSite(t)
	for name, edit := range map[string]func(*corev1.Service){
		"NodePort": func(service *corev1.Service) {
			service.Spec.Type, service.Spec.ExternalTrafficPolicy = corev1.ServiceTypeNodePort, corev1.ServiceExternalTrafficPolicyLocal
		},
		"LoadBalancer": func(service *corev1.Service) {
			service.Spec.Type, service.Spec.ExternalTrafficPolicy = corev1.ServiceTypeLoadBalancer, corev1.ServiceExternalTrafficPolicyLocal
			service.Spec.LoadBalancerClass, service.Spec.LoadBalancerSourceRanges = new("example.com/lb"), []string{"192.0.2.0/24"}
		},
		"LoadBalancer with its ranges in an annotation": func(service *corev1.Service) {
			service.Spec.Type, service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey] = corev1.ServiceTypeLoadBalancer, "192.0.2.0/24"
		},
		"ExternalName": func(service *corev1.Service) {
			service.Spec.Type, service.Spec.ExternalName = corev1.ServiceTypeExternalName, "example.com"
		},
		"external IPs": func(service *corev1.Service) { service.Spec.ExternalIPs = []string{"192.0.2.7"} },
		"node-local traffic": func(service *corev1.Service) {
			service.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
		},
	} {
		service := s.service("postgres")
		edit(service)
		_, err := s.services().Update(t.Context(), service, metav1.UpdateOptions{})
		must(t, err)
		testbed.Eventually(t, "the change to "+name+" is undone", func() bool {
			spec := s.service("postgres").Spec
			return spec.Type == corev1.ServiceTypeClusterIP && spec.ExternalIPs == nil &&
				*spec.InternalTrafficPolicy == corev1.ServiceInternalTrafficPolicyCluster
		})
	}
	s.settle()
	before := len(s.importWrites())
	s.settle()
	assertOnlyWrote(t, s.importWrites()[before:], "marker2")
}

func TestRestartCleansUpWhatWasDeletedMeanwhileAndWritesNothingElse(t *testing.T) {
	t.Parallel()
	s := startImportSite(t)
	s.Apply(t, testbed.Import("doomed", "doomed", testbed.ImportPort("", 80, 10002)))
	s.waitImported("doomed", ":80 -> "+podIP+":10002")
	s.settle()
	kept, before := s.service("postgres"), len(s.importWrites())

	s.stop()
	s.Delete(t, "doomed")
	s.start()
	s.waitGone("doomed")
	s.settle()
	s.assertUntouched(kept, postgresRoute)
	assertOnlyWrote(t, s.importWrites()[before:], "doomed", "marker2")
}

func TestEditsThatChangeNothingCostNoWrites(t *testing.T) {
	t.Parallel()
	s := startImportSite(t)
	s.settle()
	before := len(s.importWrites())

	s.Apply(t, testbed.Import("db", "postgres", "{targetPort: 10001, protocol: TCP, port: 5432, name: pg}"))
	s.Edit(t, "db", func(cm *corev1.ConfigMap) { cm.Annotations = map[string]string{"example.com/note": "edited"} })
	slice := s.slicesOf("postern")[0]
	slice.Annotations = map[string]string{"example.com/note": "edited"}
	_, err := s.slices().Update(t.Context(), &slice, metav1.UpdateOptions{})
	must(t, err)
	s.settle()
	assertOnlyWrote(t, s.importWrites()[before:], "marker2")
}

// assertOnlyWrote fails the test unless the writes are the deletion of the named Services with their
// slices, and the creation of one marker. The path of a creation holds no name, so those are counted.
func assertOnlyWrote(t *testing.T, writes []string, deleted ...string) {
	t.Helper()
	rest := slices.DeleteFunc(slices.Clone(writes), func(write string) bool {
		return strings.HasPrefix(write, "DELETE ") &&
			slices.ContainsFunc(deleted, func(name string) bool { return strings.Contains(write, "/"+name) })
	})
	if len(rest) != 2 || !strings.HasPrefix(rest[0], "POST ") || !strings.HasPrefix(rest[1], "POST ") {
		t.Errorf("want only a Service and a slice created, and %q deleted; got:\n%s", deleted, strings.Join(writes, "\n"))
	}
}

func TestAnInvalidEditKeepsTheServiceAcrossARestart(t *testing.T) {
	t.Parallel()
	s := startImportSite(t)
	service := s.service("postgres")

	s.Edit(t, "db", func(cm *corev1.ConfigMap) { cm.Data["ports"] = "[{" })
	s.gateway.WaitLog("db: ports")
	s.settle()
	s.assertUntouched(service, postgresRoute)

	s.stop()
	s.Edit(t, "db", func(cm *corev1.ConfigMap) { cm.Data["import_service_name"] = "not a name" })
	s.start()
	s.gateway.WaitLog("db: import_service_name")
	s.settle()
	s.assertUntouched(service, postgresRoute)

	// The new pod has a new address, so the gateway must update the EndpointSlices, not just keep them.
	s.Publish(t, "postern", "192.0.2.2")
	s.waitImported("postgres", "pg:5432 -> 192.0.2.2:10001")

	s.Delete(t, "db")
	s.waitGone("postgres")
}
