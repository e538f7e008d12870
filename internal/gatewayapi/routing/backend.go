package routing

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/postern-dev/postern/internal/gatewayapi/haproxy"
)

// A backend is a port of a Service.
type backend struct {
	haproxy.Backend
	id     haproxy.BackendID
	listed string // in the annotation of the Gateway's Service
}

// target returns a Target with no backend if the reference cannot be resolved, so that its share of the requests fails.
func (t *translator) target(r *route, ref gatewayv1.BackendRef, timeout time.Duration) haproxy.Target {
	id, f := t.backend(r, ref.BackendObjectReference, haproxy.ConnectLimitFor(timeout))
	r.unresolved = cmp.Or(r.unresolved, f)
	return haproxy.Target{Backend: id, Weight: int(valueOr(ref.Weight, 1))}
}

func (t *translator) backend(r *route, ref gatewayv1.BackendObjectReference, connectLimit time.Duration) (haproxy.BackendID, *problem) {
	name := types.NamespacedName{Namespace: string(valueOr(ref.Namespace, gatewayv1.Namespace(r.GetNamespace()))), Name: string(ref.Name)}
	if valueOr(ref.Group, "") != "" || valueOr(ref.Kind, "Service") != "Service" {
		return "", problemf(gatewayv1.RouteReasonInvalidKind, "a backend must be a Service")
	} else if !t.permits(r.kind, r.GetNamespace(), "Service", name) {
		return "", problemf(gatewayv1.RouteReasonRefNotPermitted, "no ReferenceGrant permits the Service %s", name)
	}
	service := t.Services[name]
	r.services = append(r.services, name)
	if service == nil {
		return "", problemf(gatewayv1.RouteReasonBackendNotFound, "the Service %s does not exist", name)
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return p.Port == valueOr(ref.Port, 0) && cmp.Or(p.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP
	})
	if i < 0 || service.Spec.Type == corev1.ServiceTypeExternalName {
		return "", problemf(gatewayv1.RouteReasonBackendNotFound, "the Service %s has no TCP port %d, or is an ExternalName", name,
			valueOr(ref.Port, 0))
	}
	port, protocol := service.Spec.Ports[i], valueOr(service.Spec.Ports[i].AppProtocol, "")
	if r.kind == httpRoute && (protocol == "https" || protocol == "kubernetes.io/wss") {
		return "", problemf(gatewayv1.RouteReasonUnsupportedProtocol, "TLS to the Service %s is not supported", name)
	}

	listed := name.Namespace + "/" + name.Name + ":" + strconv.Itoa(int(port.Port))
	b := backend{id: haproxy.BackendID(listed), listed: listed}
	b.Servers = t.endpoints(name, port.Name)
	if r.kind == tcpRoute {
		b.id, b.TCP = b.id+"/tcp", true
	} else {
		b.H2C = protocol == "kubernetes.io/h2c"
	}
	if connectLimit != 0 {
		b.id, b.ConnectLimit = b.id+haproxy.BackendID("/"+connectLimit.String()), connectLimit
	}
	r.backends = append(r.backends, b)
	return b.id, nil
}

// endpoints falls back on pods that are terminating but still serve, as kube-proxy does.
func (t *translator) endpoints(service types.NamespacedName, portName string) []netip.AddrPort {
	var ready, serving []netip.AddrPort
	for _, slice := range t.out.memo.slices[service] {
		// The API server rejects loopback and link-local addresses, but not names that resolve to them. It accepts any port number.
		if slice.AddressType == discoveryv1.AddressTypeFQDN {
			continue
		}
		for _, port := range slice.Ports {
			if number := valueOr(port.Port, 0); valueOr(port.Name, "") != portName || number < 1 || number > math.MaxUint16 {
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
