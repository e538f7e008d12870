package controllers_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/postern-dev/postern/controllers"
)

func TestEndpointWatcherPassesOnEachChangeOfTheReadyAddressesTheEmptySetIncluded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours := map[string]string{discoveryv1.LabelServiceName: "postern"}
		clientset := fake.NewSimpleClientset(sliceOf("other", map[string]string{discoveryv1.LabelServiceName: "other"}, "192.0.2.9"))
		client := clientset.DiscoveryV1().EndpointSlices("ns")
		var calls [][]string
		expect := func(when, want string, err error) {
			t.Helper()
			if synctest.Wait(); err != nil || fmt.Sprint(calls) != want {
				t.Errorf("%s: got calls %v, %v; want %s", when, calls, err, want)
			}
			calls = nil
		}
		create := func(slice *discoveryv1.EndpointSlice) error {
			_, err := client.Create(t.Context(), slice, metav1.CreateOptions{})
			return err
		}
		start(t, controllers.NewEndpointWatcher(&controllers.EndpointWatcherConfig{
			Name: "postern", Namespace: "ns", Clientset: clientset, SyncFunc: func(ips []string) { calls = append(calls, ips) },
		}).Run)
		expect("first sync", "[[]]", nil)

		v4 := sliceOf("v4", ours, "192.0.2.2", "192.0.2.1", "192.0.2.3")
		v6, names := sliceOf("v6", ours, "2001:db8::1"), sliceOf("names", ours, "example.com")
		v4.Endpoints[2].Conditions.Ready, v6.AddressType, names.AddressType = new(false), discoveryv1.AddressTypeIPv6, discoveryv1.AddressTypeFQDN
		expect("one not ready", "[[192.0.2.1 192.0.2.2]]", create(v4))
		expect("names", "[]", create(names))
		expect("an address twice", "[]", create(sliceOf("twice", ours, "192.0.2.1")))
		expect("IPv6", "[[192.0.2.1 192.0.2.2 2001:db8::1]]", create(v6))
		expect("IPv6 gone", "[[192.0.2.1 192.0.2.2]]", client.Delete(t.Context(), "v6", metav1.DeleteOptions{}))
		expect("one left", "[[192.0.2.1]]", client.Delete(t.Context(), "v4", metav1.DeleteOptions{}))
		expect("none left", "[[]]", client.Delete(t.Context(), "twice", metav1.DeleteOptions{}))
	})
}
