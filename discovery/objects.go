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

	"github.com/postern-dev/postern/internal/policy/service"
)

// These are stored, and must not change.
const (
	gatewayLabel          = service.GatewayLabel
	gatewayNamespaceLabel = "postern.dev/gateway-namespace"
	// importsAnnotation holds the ports of each ConfigMap, as JSON.
	importsAnnotation = "postern.dev/imports"
)

// FromPeerAnnotation marks the Service of an import from a peer. It is stored, and must not change.
const FromPeerAnnotation = "postern.dev/from-peer"

// Labels returns the labels of the objects that are generated for a gateway, given the gateway's Service.
func Labels(gateway types.NamespacedName) labels.Set {
	return labels.Set{gatewayLabel: gateway.Name, gatewayNamespaceLabel: gateway.Namespace}
}

// SliceLabels returns the labels of a gateway's EndpointSlices. Labels is not enough to recognize them, because Kubernetes copies a
// Service's labels to the EndpointSlices that it creates itself.
func SliceLabels(gateway types.NamespacedName) labels.Set {
	return labels.Merge(Labels(gateway), labels.Set{discoveryv1.LabelManagedBy: "postern.dev"})
}

// objects takes the ports from m, and all else from the first import of the Service.
func (g Gateway) objects(first Import, m merged, links portLinks) Objects {
	name := first.Service
	record, _ := json.Marshal(m.byConfigMap) // no field can fail to marshal
	o := Objects{ConfigMaps: slices.Sorted(maps.Keys(m.byConfigMap)), FromPeer: first.FromPeer, Service: &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name: name.Name, Namespace: name.Namespace,
			Labels: Labels(g.Service), Annotations: map[string]string{importsAnnotation: string(record)},
		},
	}}
	for _, port := range m.ports {
		o.Service.Spec.Ports = append(o.Service.Spec.Ports, corev1.ServicePort{
			Name: port.Name, Protocol: corev1.ProtocolTCP, Port: int32(port.Port), TargetPort: intstr.FromInt32(int32(port.TargetPort)),
		})
		if !first.Headless {
			use := links.use(port.TargetPort, m.links[port])
			use.takenByPeer = g.PeerPorts[port.TargetPort] && !first.FromPeer
			o.Slices = append(o.Slices, g.portSlices(name, port, use)...)
		}
	}
	if first.FromPeer {
		o.Service.Annotations[FromPeerAnnotation] = "true"
	}
	if first.Headless {
		o.Service.Spec.ClusterIP, o.Slices = corev1.ClusterIPNone, g.memberSlices(first)
	}
	return o
}

// An endpoint is one address of an EndpointSlice.
type endpoint struct {
	ip       netip.Addr
	hostname string
	ready    bool
}

// portSlices are for one port alone, because readiness differs between ports.
func (g Gateway) portSlices(name types.NamespacedName, port Port, use portUse) []*discoveryv1.EndpointSlice {
	var endpoints []endpoint
	ready := g.readiness(use)
	for _, ip := range slices.SortedFunc(maps.Keys(ready), netip.Addr.Compare) {
		endpoints = append(endpoints, endpoint{ip: ip, ready: ready[ip]})
	}
	return g.slices(name, fmt.Sprint(port.Port), []Port{port}, endpoints)
}

// memberSlices give each member its name in DNS. A member's readiness is that of its pod, so a link that is down removes no name.
func (g Gateway) memberSlices(headless Import) []*discoveryv1.EndpointSlice {
	var endpoints []endpoint
	for _, member := range headless.Members {
		if g.ClusterIPs == nil {
			break
		}
		for _, ip := range g.ClusterIPs(member.Import.Service) {
			endpoints = append(endpoints, endpoint{ip, member.Hostname, member.Ready})
		}
	}
	return g.slices(headless.Service, "pods", headless.Ports, endpoints)
}

// slices returns an EndpointSlice for each address family that has an endpoint.
func (g Gateway) slices(name types.NamespacedName, part string, ports []Port, endpoints []endpoint) (all []*discoveryv1.EndpointSlice) {
	for _, family := range []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6} {
		var listed []discoveryv1.Endpoint
		for _, e := range endpoints {
			if e.ip.Is4() != (family == discoveryv1.AddressTypeIPv4) {
				continue
			}
			listed = append(listed, discoveryv1.Endpoint{
				Addresses: []string{e.ip.String()}, Conditions: discoveryv1.EndpointConditions{Ready: &e.ready},
			})
			if e.hostname != "" {
				listed[len(listed)-1].Hostname = &e.hostname
			}
		}
		if listed == nil {
			continue
		}
		slice := &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{
				Name: fmt.Sprintf("%s-postern-%s-%s", name.Name, part, strings.ToLower(string(family))), Namespace: name.Namespace,
				Labels: labels.Merge(SliceLabels(g.Service), labels.Set{discoveryv1.LabelServiceName: name.Name}),
			},
			AddressType: family,
			Endpoints:   listed,
		}
		for _, port := range ports {
			slice.Ports = append(slice.Ports,
				discoveryv1.EndpointPort{Name: &port.Name, Protocol: new(corev1.ProtocolTCP), Port: new(int32(port.TargetPort))})
		}
		all = append(all, slice)
	}
	return all
}

// Recorded returns the imports that a Service was built from. They are used in place of a ConfigMap that has become invalid.
func Recorded(generated *corev1.Service) []Import {
	var byConfigMap map[string][]Port
	if json.Unmarshal([]byte(generated.Annotations[importsAnnotation]), &byConfigMap) != nil {
		return nil
	}
	name := types.NamespacedName{Namespace: generated.Namespace, Name: generated.Name}
	var imports []Import
	for _, configMap := range slices.Sorted(maps.Keys(byConfigMap)) {
		imports = append(imports, Import{
			ConfigMap: configMap, Service: name, Ports: byConfigMap[configMap], Headless: generated.Spec.ClusterIP == corev1.ClusterIPNone,
			FromPeer: generated.Annotations[FromPeerAnnotation] != "",
		})
	}
	return imports
}
