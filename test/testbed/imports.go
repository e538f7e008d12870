package testbed

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Import returns a ConfigMap that asks for a Service. Each of ports is a YAML mapping.
func Import(name, service string, ports ...string) *corev1.ConfigMap {
	return ConfigMap(name, "service", map[string]string{"import_service_name": service, "ports": "[" + strings.Join(ports, ", ") + "]"})
}

// ImportPort returns one of the ports of an Import.
func ImportPort(name string, port, targetPort int) string {
	return fmt.Sprintf(`{"name": %q, "port": %d, "targetPort": %d}`, name, port, targetPort)
}

// Publish simulates the EndpointSlice controller: it makes ips the ready endpoints of a Service, in one slice for each address
// family.
func (n *Namespace) Publish(t testing.TB, service string, ips ...string) {
	t.Helper()
	for _, family := range []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6} {
		slice := &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{
				Name:   service + "-pods-" + strings.ToLower(string(family)),
				Labels: map[string]string{discoveryv1.LabelServiceName: service},
			},
			AddressType: family,
		}
		for _, ip := range ips {
			if netip.MustParseAddr(ip).Is4() == (family == discoveryv1.AddressTypeIPv4) {
				slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
					Addresses: []string{ip}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
				})
			}
		}
		client := n.Cluster.Client.DiscoveryV1().EndpointSlices(n.Name)
		_, err := client.Create(t.Context(), slice, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			_, err = client.Update(t.Context(), slice, metav1.UpdateOptions{})
		}
		must(t, err)
	}
}
