package routing

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/postern-dev/postern/internal/haproxy"
)

// target has no backend if the reference cannot be followed, so that its share fails.
func (t *translator) target(r *route, ref gatewayv1.BackendRef) haproxy.Target {
	id, f := t.backend(r, ref.BackendObjectReference)
	r.unresolved = cmp.Or(r.unresolved, f)
	return haproxy.Target{Backend: id, Weight: int(valueOr(ref.Weight, 1))}
}

func (t *translator) backend(r *route, ref gatewayv1.BackendObjectReference) (haproxy.BackendID, *fault) {
	name := types.NamespacedName{Namespace: string(valueOr(ref.Namespace, gatewayv1.Namespace(r.GetNamespace()))), Name: string(ref.Name)}
	if valueOr(ref.Group, "") != "" || valueOr(ref.Kind, "Service") != "Service" {
		return "", faultf(gatewayv1.RouteReasonInvalidKind, "a backend must be a Service")
	} else if !t.permits(r.kind, r.GetNamespace(), "Service", name) {
		return "", faultf(gatewayv1.RouteReasonRefNotPermitted, "no ReferenceGrant permits the Service %s", name)
	}
	t.out.Read[name] = true
	service := t.Services[name]
	if service == nil {
		return "", faultf(gatewayv1.RouteReasonBackendNotFound, "the Service %s does not exist", name)
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return p.Port == valueOr(ref.Port, 0) && cmp.Or(p.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP
	})
	if i < 0 || service.Spec.Type == corev1.ServiceTypeExternalName {
		return "", faultf(gatewayv1.RouteReasonBackendNotFound, "the Service %s has no TCP port %d, or is an ExternalName", name, valueOr(ref.Port, 0))
	}
	port, protocol := service.Spec.Ports[i], valueOr(service.Spec.Ports[i].AppProtocol, "")
	if r.kind == httpRoute && (protocol == "https" || protocol == "kubernetes.io/wss") {
		return "", faultf(gatewayv1.RouteReasonUnsupportedProtocol, "TLS to the Service %s is not supported", name)
	}

	listed := name.Namespace + "/" + name.Name + ":" + strconv.Itoa(int(port.Port))
	r.backends = append(r.backends, listed)
	id, backend := haproxy.BackendID(listed), haproxy.Backend{H2C: protocol == "kubernetes.io/h2c"}
	if r.kind == tcpRoute {
		id, backend = id+"/tcp", haproxy.Backend{TCP: true}
	}
	if _, known := t.out.Model.Backends[id]; !known {
		backend.Servers = t.endpoints(name, port.Name)
		t.out.Model.Backends[id] = backend
	}
	return id, nil
}

// endpoints falls back on pods that are terminating but still serve, as kube-proxy does.
func (t *translator) endpoints(service types.NamespacedName, portName string) []netip.AddrPort {
	var ready, serving []netip.AddrPort
	for _, slice := range t.slices[service] {
		for _, port := range slice.Ports {
			if valueOr(port.Name, "") != portName || port.Port == nil {
				continue
			}
			for _, endpoint := range slice.Endpoints {
				ip, err := netip.ParseAddr(endpoint.Addresses[0])
				if server := netip.AddrPortFrom(ip, uint16(*port.Port)); err == nil && valueOr(endpoint.Conditions.Ready, true) {
					ready = append(ready, server)
				} else if err == nil && valueOr(endpoint.Conditions.Serving, false) {
					serving = append(serving, server)
				}
			}
		}
	}
	if ready == nil {
		ready = serving
	}
	slices.SortFunc(ready, netip.AddrPort.Compare)
	return slices.Compact(ready)
}
