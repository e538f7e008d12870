package discovery

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// These are stored, and must not change.
const (
	gatewayLabel          = "postern.dev/gateway"
	gatewayNamespaceLabel = "postern.dev/gateway-namespace"
	// importsAnnotation holds the ports of each ConfigMap, as JSON.
	importsAnnotation = "postern.dev/imports"
)

// Labels returns the labels of the objects that are generated for a gateway, given the gateway's Service.
func Labels(gateway types.NamespacedName) labels.Set {
	return labels.Set{gatewayLabel: gateway.Name, gatewayNamespaceLabel: gateway.Namespace}
}

// SliceLabels returns the labels of a gateway's EndpointSlices. Labels is not enough to recognize them, because Kubernetes copies a
// Service's labels to the EndpointSlices that it creates itself.
func SliceLabels(gateway types.NamespacedName) labels.Set {
	return labels.Merge(Labels(gateway), labels.Set{discoveryv1.LabelManagedBy: "postern.dev"})
}

func (g Gateway) objects(name types.NamespacedName, m merged) Objects {
	record, _ := json.Marshal(m.byConfigMap) // no field can fail to marshal
	o := Objects{ConfigMaps: slices.Sorted(maps.Keys(m.byConfigMap)), Service: &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name: name.Name, Namespace: name.Namespace,
			Labels: Labels(g.Service), Annotations: map[string]string{importsAnnotation: string(record)},
		},
	}}
	for _, port := range m.ports {
		o.Service.Spec.Ports = append(o.Service.Spec.Ports, corev1.ServicePort{
			Name: port.Name, Protocol: corev1.ProtocolTCP, Port: int32(port.Port), TargetPort: intstr.FromInt32(int32(port.TargetPort)),
		})
		o.Slices = append(o.Slices, g.slices(name, port)...)
	}
	return o
}

// slices returns an EndpointSlice for each address family. Each port has its own, because readiness differs between ports.
func (g Gateway) slices(service types.NamespacedName, port Port) (all []*discoveryv1.EndpointSlice) {
	ready := g.readiness(port.TargetPort)
	ips := slices.SortedFunc(maps.Keys(ready), netip.Addr.Compare)
	for _, family := range []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6} {
		var endpoints []discoveryv1.Endpoint
		for _, ip := range ips {
			if ip.Is4() == (family == discoveryv1.AddressTypeIPv4) {
				endpoints = append(endpoints, discoveryv1.Endpoint{
					Addresses: []string{ip.String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(ready[ip])},
				})
			}
		}
		if endpoints == nil {
			continue
		}
		all = append(all, &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{
				Name: fmt.Sprintf("%s-postern-%d-%s", service.Name, port.Port, strings.ToLower(string(family))), Namespace: service.Namespace,
				Labels: labels.Merge(SliceLabels(g.Service), labels.Set{discoveryv1.LabelServiceName: service.Name}),
			},
			AddressType: family,
			Endpoints:   endpoints,
			Ports:       []discoveryv1.EndpointPort{{Name: &port.Name, Protocol: new(corev1.ProtocolTCP), Port: new(int32(port.TargetPort))}},
		})
	}
	return all
}

// Recorded returns the imports that a Service was built from. They are used in place of a ConfigMap that has become invalid.
func Recorded(service *corev1.Service) []Import {
	var byConfigMap map[string][]Port
	if json.Unmarshal([]byte(service.Annotations[importsAnnotation]), &byConfigMap) != nil {
		return nil
	}
	name := types.NamespacedName{Namespace: service.Namespace, Name: service.Name}
	var imports []Import
	for _, configMap := range slices.Sorted(maps.Keys(byConfigMap)) {
		imports = append(imports, Import{configMap, name, byConfigMap[configMap]})
	}
	return imports
}
