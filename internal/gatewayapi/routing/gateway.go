package routing

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/postern-dev/postern/internal/gatewayapi/haproxy"
)

type gateway struct {
	*gatewayv1.Gateway
	parameters
	rejected  *problem
	listeners []*listener
	backends  []string // as BackendsAnnotation lists them
}

func (t *translator) readGateway(object *gatewayv1.Gateway) {
	class := string(object.Spec.GatewayClassName)
	if _, ours := t.out.Classes[types.NamespacedName{Name: class}]; !ours || object.Namespace != t.Own.Namespace {
		return
	}
	p, usable := t.out.parameters[class]
	g := &gateway{Gateway: object, parameters: p}
	switch spec := object.Spec; {
	case !usable:
		g.rejected = problemf(gatewayv1.GatewayReasonInvalidParameters, "the parameters of its class are invalid")
	case spec.Infrastructure != nil && spec.Infrastructure.ParametersRef != nil:
		g.rejected = problemf(gatewayv1.GatewayReasonInvalidParameters,
			"infrastructure.parametersRef is not supported: set parameters on the class")
	case len(spec.Addresses) > 0:
		g.rejected = problemf(gatewayv1.GatewayReasonUnsupportedAddress,
			"addresses are not supported: ask for one with an annotation of the Service")
	case spec.TLS != nil:
		g.rejected = problemf(gatewayv1.GatewayReasonInvalid, "tls, for client certificates, is not supported")
	case spec.AllowedListeners != nil && spec.AllowedListeners.Namespaces != nil &&
		valueOr(spec.AllowedListeners.Namespaces.From, gatewayv1.NamespacesFromNone) != gatewayv1.NamespacesFromNone:
		g.rejected = problemf(gatewayv1.GatewayReasonInvalid, "allowedListeners is not supported")
	}
	for _, spec := range object.Spec.Listeners {
		g.listeners = append(g.listeners, t.readListener(object, spec))
	}
	t.gateways[object.Name] = g
}

// serve builds a Gateway's Service, frontends and status. A port is served only once the stored Service maps it, so that all
// replicas agree on its target port.
func (t *translator) serve(g *gateway) {
	byPort := map[int32][]*listener{}
	var invalid *problem
	for _, l := range g.listeners {
		if l.accepted() != nil {
			invalid = cmp.Or(invalid, problemf(gatewayv1.GatewayReasonListenersNotValid, "the listener %s: %s", l.Name, l.accepted().message))
		} else if g.rejected == nil {
			byPort[l.Port] = append(byPort[l.Port], l)
		}
	}
	accepted := condition(gatewayv1.GatewayConditionAccepted, g, cmp.Or(g.rejected, invalid))
	if len(byPort) > 0 {
		accepted.Status = metav1.ConditionTrue
	}

	ports := slices.Sorted(maps.Keys(byPort))
	service, pending := t.serviceFor(g, ports)
	served := map[int32]bool{}
	for _, port := range ports {
		target := targetPort(service, port)
		served[port] = target != 0
		if target == 0 {
			pending = cmp.Or(pending, problemf(gatewayv1.GatewayReasonPending, "its Service does not have port %d yet", port))
		} else if frontend, ok := g.frontend(byPort[port], uint16(target)); ok {
			t.out.Model.Frontends = append(t.out.Model.Frontends, frontend)
		}
	}

	status := gatewayv1.GatewayStatus{Addresses: addressesOf(service)}
	notProgrammed := problemf(gatewayv1.GatewayReasonInvalid, "no listener can be served")
	for _, l := range g.listeners {
		var f *problem
		if cause := cmp.Or(g.rejected, l.accepted(), l.badCertificate); cause != nil {
			f = problemf(gatewayv1.ListenerReasonInvalid, "%s", cause.message)
		} else if notProgrammed = pending; !served[l.Port] {
			f = problemf(gatewayv1.ListenerReasonPending, "%s", pending.message)
		}
		status.Listeners = append(status.Listeners, l.status(g.Gateway, f))
	}
	if notProgrammed == nil && status.Addresses == nil {
		notProgrammed = problemf(gatewayv1.GatewayReasonAddressNotAssigned, "the Service %s has no address yet", service.Name)
	}
	status.Conditions = []metav1.Condition{accepted, condition(gatewayv1.GatewayConditionProgrammed, g, notProgrammed)}
	t.out.Gateways[nameOf(g)] = status
}

// frontend reports false for HTTPS with no certificate.
func (g *gateway) frontend(listeners []*listener, target uint16) (haproxy.Frontend, bool) {
	first := listeners[0]
	f := haproxy.Frontend{Port: target, PublicPort: uint16(first.Port), Settings: g.Settings}
	if first.Protocol == gatewayv1.TCPProtocolType {
		f.TCP = cmp.Or(first.tcp, &haproxy.Action{})
		return f, true
	}
	byHostname := map[string]*listener{}
	names := make([]string, 0, len(first.matches)+1)
	for _, l := range listeners {
		byHostname[l.hostname], names = l, append(names, l.hostname)
		for name, matches := range l.matches {
			names = append(names, name)
			slices.SortStableFunc(matches, byPrecedence)
		}
	}
	slices.Sort(names)
	// "" sorts first, followed by the wildcards. The first certificate is also the default for names that are more labels below a
	// wildcard than HAProxy matches.
	for _, name := range slices.Sorted(maps.Keys(byHostname)) {
		if l := byHostname[name]; l.badCertificate == nil {
			f.Certificates = append(f.Certificates, l.certificates...)
		}
	}
	f.Hosts = make([]haproxy.Host, 0, len(names))
	for _, name := range slices.Compact(names) {
		f.Hosts = append(f.Hosts, hostNamed(name, byHostname))
	}
	return f, first.Protocol == gatewayv1.HTTPProtocolType || f.Certificates != nil
}

// hostNamed uses only the routes of the most specific listener, ordered from the most specific host name to the least.
func hostNamed(name string, listeners map[string]*listener) haproxy.Host {
	host := haproxy.Host{Name: name}
	var owner *listener
	for pattern := range covering(name) {
		owner = cmp.Or(owner, listeners[pattern])
	}
	for pattern := range covering(name) {
		if owner.badCertificate != nil || slices.ContainsFunc(host.Matches, matchesAll) {
			break
		} else if host.Matches == nil {
			host.Matches = slices.Clip(owner.matches[pattern])
		} else {
			host.Matches = append(host.Matches, owner.matches[pattern]...)
		}
	}
	return host
}

func matchesAll(m *haproxy.Match) bool {
	return m.Path == "" && !m.Exact && m.Method == "" && len(m.Headers)+len(m.Query) == 0
}

func byPrecedence(a, b *haproxy.Match) int {
	if a.Exact != b.Exact {
		return map[bool]int{true: -1, false: 1}[a.Exact]
	}
	return cmp.Or(len(b.Path)-len(a.Path), min(len(b.Method), 1)-min(len(a.Method), 1),
		len(b.Headers)-len(a.Headers), len(b.Query)-len(a.Query))
}

// covering yields a host name, then each wildcard that covers it from the narrowest to the widest, and finally "".
func covering(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if name != "" && !yield(name) {
			return
		}
		for rest, more := strings.TrimPrefix(name, "*."), true; more; {
			if _, rest, more = strings.Cut(rest, "."); more && !yield("*."+rest) {
				return
			}
		}
		yield("")
	}
}

func addressesOf(service *corev1.Service) (addresses []gatewayv1.GatewayStatusAddress) {
	if service == nil {
		return nil
	}
	add := func(addressType gatewayv1.AddressType, value string) {
		if value != "" {
			addresses = append(addresses, gatewayv1.GatewayStatusAddress{Type: &addressType, Value: value})
		}
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		add(gatewayv1.IPAddressType, ingress.IP)
		add(gatewayv1.HostnameAddressType, ingress.Hostname)
	}
	for _, ip := range service.Spec.ClusterIPs {
		if service.Spec.Type != corev1.ServiceTypeLoadBalancer {
			add(gatewayv1.IPAddressType, ip)
		}
	}
	return addresses
}
