package controllers_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/postern-dev/postern/controllers"
)

func importOf(name string) *corev1.ConfigMap {
	return labelled(name, "service", map[string]string{"import_service_name": name, "ports": "[{port: 80, targetPort: 10001}]"})
}

// importer is a DiscoveryController with no Store, on a fake API server. Use it under synctest.
type importer struct {
	*controllers.DiscoveryController
	t         *testing.T
	clientset *fake.Clientset
	logged    chan string
}

func newImporter(t *testing.T, objects ...runtime.Object) importer {
	i := importer{t: t, clientset: fake.NewSimpleClientset(objects...), logged: make(chan string, 1000)}
	i.DiscoveryController = controllers.NewDiscoveryController(&controllers.DiscoveryControllerConfig{
		Namespace: "ns", Clientset: i.clientset, Logger: funcr.New(func(_, line string) { i.logged <- line }, funcr.Options{}),
	})
	return i
}

// expect waits until the controller is idle, and compares the Services, and each endpoint as "SERVICE IP".
func (i importer) expect(want ...string) {
	i.t.Helper()
	synctest.Wait()
	services, err := i.clientset.CoreV1().Services("ns").List(i.t.Context(), metav1.ListOptions{})
	endpointSlices, sliceErr := i.clientset.DiscoveryV1().EndpointSlices("ns").List(i.t.Context(), metav1.ListOptions{})
	if err := errors.Join(err, sliceErr); err != nil {
		i.t.Fatal(err)
	}
	var got []string
	for _, service := range services.Items {
		got = append(got, service.Name)
	}
	for _, slice := range endpointSlices.Items {
		for _, endpoint := range slice.Endpoints {
			got = append(got, slice.Labels[discoveryv1.LabelServiceName]+" "+endpoint.Addresses[0])
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		i.t.Errorf("got %q, want %q", got, want)
	}
}

func (i importer) expectLogged(text string) {
	i.t.Helper()
	for len(i.logged) > 0 {
		if strings.Contains(<-i.logged, text) {
			return
		}
	}
	i.t.Errorf("the log does not say %q", text)
}

// writesWithin counts the writes while the given amount of synctest's time passes.
func (i importer) writesWithin(period time.Duration) int {
	i.clientset.ClearActions()
	<-time.After(period)
	synctest.Wait()
	return len(slices.DeleteFunc(i.clientset.Actions(), func(a clienttesting.Action) bool {
		return !slices.Contains([]string{"create", "update", "delete"}, a.GetVerb())
	}))
}

func TestDiscoveryTakesCallsBeforeRunAndWritesOnlyOnceItRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newImporter(t, importOf("listed"))
		i.Add(importOf("added"))
		i.Add(importOf("undone"))
		i.Del(importOf("undone"))
		i.UpdateIPs([]string{"192.0.2.1", "no address", "::ffff:192.0.2.1", "2001:db8::1"})
		i.expect()

		start(t, i.Run)
		i.expect("added", "added 192.0.2.1", "added 2001:db8::1", "listed", "listed 192.0.2.1", "listed 2001:db8::1")
		i.Del(importOf("added"))
		i.UpdateIPs(nil)
		i.expect("listed")
		if writes := i.writesWithin(time.Minute); writes > 0 {
			t.Errorf("%d writes while nothing changed", writes)
		}
	})
}

func TestDiscoveryTakesCallsFromManyGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newImporter(t)
		start(t, i.Run)
		var wg sync.WaitGroup
		var want []string
		for n := range 8 {
			name := fmt.Sprint("kept", n)
			want = append(want, name, name+" 192.0.2.100")
			wg.Go(func() {
				i.Add(importOf(name + "-undone"))
				i.UpdateIPs([]string{fmt.Sprint("192.0.2.", n)})
				i.Add(importOf(name))
				i.Del(importOf(name + "-undone"))
			})
		}
		wg.Wait()
		i.UpdateIPs([]string{"192.0.2.100"})
		i.writesWithin(5 * time.Second) // the fake has no versions, so a write may rest on a stale view and be retried
		i.expect(want...)
	})
}

func sliceOf(name string, labels map[string]string, ips ...string) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "ns", Labels: labels}, AddressType: discoveryv1.AddressTypeIPv4,
	}
	for _, ip := range ips {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{ip}})
	}
	return slice
}

func sliceLabels(service, manager string) map[string]string {
	return map[string]string{
		"postern.dev/gateway": "postern", "postern.dev/gateway-namespace": "ns", discoveryv1.LabelServiceName: service,
		discoveryv1.LabelManagedBy: manager,
	}
}

func TestDiscoveryKeepsItsSlicesUntilItKnowsTheAddresses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newImporter(t, importOf("web"), sliceOf("web-postern-80-ipv4", sliceLabels("web", "postern.dev"), "192.0.2.1"))
		start(t, i.Run)
		i.expect("web", "web 192.0.2.1")
		i.UpdateIPs([]string{"192.0.2.2"})
		i.expect("web", "web 192.0.2.2")
	})
}

// Kubernetes copies a Service's labels to the slices that it makes, and would make a deleted one again.
func TestDiscoveryLeavesAloneASliceThatOnlyInheritedItsLabels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newImporter(t, importOf("web"), sliceOf("web-x7k2p", sliceLabels("web", "endpointslicemirroring-controller.k8s.io"), "192.0.2.9"))
		i.UpdateIPs([]string{"192.0.2.1"})
		start(t, i.Run)
		i.expect("web", "web 192.0.2.1", "web 192.0.2.9")
	})
}

func TestDiscoveryPacesAndReportsAServiceThatTheServerAltersAndKeepsItsSlices(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i, writes := newImporter(t, importOf("web")), 0
		i.clientset.PrependReactor("*", "services", func(action clienttesting.Action) (bool, runtime.Object, error) {
			if write, ok := action.(clienttesting.CreateAction); ok && writes < 100 { // an update is one too; the bound ends a hot loop
				writes++
				write.GetObject().(*corev1.Service).Spec.Ports[0].AppProtocol = new(fmt.Sprint("example.com/stamp", writes))
			}
			return false, nil, nil
		})
		i.UpdateIPs([]string{"192.0.2.1"})
		start(t, i.Run)
		i.expect("web", "web 192.0.2.1")
		if writes > 1 {
			t.Errorf("%d writes with no pause", writes)
		}
		i.expectLogged("web: Service ns/web is altered")
	})
}

func TestDiscoveryRetriesManyRefusedImportsSparinglyAndServesTheOthersAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newImporter(t)
		i.clientset.PrependReactor("create", "services", func(action clienttesting.Action) (bool, runtime.Object, error) {
			name := action.(clienttesting.CreateAction).GetObject().(*corev1.Service).Name
			return name != "web", nil, apierrors.NewForbidden(corev1.Resource("services"), name, errors.New("the namespace is being terminated"))
		})
		for n := range 200 {
			i.Add(importOf(fmt.Sprint("refused", n)))
		}
		start(t, i.Run)
		if writes := i.writesWithin(20 * time.Second); writes < 400 || writes > 1000 {
			t.Errorf("%d writes in 20 s, want each import tried a few times", writes)
		}
		i.expectLogged("being terminated")
		i.Add(importOf("web"))
		i.expect("web")
	})
}
