package routing

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/postern-dev/postern/internal/gatewayapi/haproxy"
)

const httpRoute, tcpRoute gatewayv1.Kind = "HTTPRoute", "TCPRoute"

type listener struct {
	gatewayv1.Listener
	hostname     string
	kind         gatewayv1.Kind // of the routes that it takes; "" for none
	certificates []haproxy.Certificate

	rejected, conflict, badKinds, badCertificate *problem

	attached int32
	matches  map[string][]*haproxy.Match // by host name, oldest route first
	tcp      *haproxy.Action
}

func (l *listener) accepted() *problem { return cmp.Or(l.rejected, l.conflict) }

func (t *translator) readListener(g *gatewayv1.Gateway, spec gatewayv1.Listener) *listener {
	l := &listener{Listener: spec, hostname: string(valueOr(spec.Hostname, "")), matches: map[string][]*haproxy.Match{}}
	l.kind = map[gatewayv1.ProtocolType]gatewayv1.Kind{
		gatewayv1.HTTPProtocolType: httpRoute, gatewayv1.HTTPSProtocolType: httpRoute, gatewayv1.TCPProtocolType: tcpRoute,
	}[spec.Protocol]
	switch {
	case l.kind == "":
		l.rejected = problemf(gatewayv1.ListenerReasonUnsupportedProtocol, "the protocols are HTTP, HTTPS and TCP")
	case !validHostname(l.hostname):
		l.rejected = problemf(gatewayv1.ListenerReasonUnsupportedValue, "the hostname is not a DNS name")
	case spec.Protocol == gatewayv1.HTTPSProtocolType:
		t.readTLS(g, l)
	}
	if slices.ContainsFunc(g.Spec.Listeners, func(other gatewayv1.Listener) bool {
		return other.Port == spec.Port && other.Protocol != spec.Protocol && other.Protocol != gatewayv1.UDPProtocolType
	}) {
		l.conflict = problemf(gatewayv1.ListenerReasonProtocolConflict, "another listener has port %d with another protocol", spec.Port)
	}
	if kinds := valueOr(spec.AllowedRoutes, gatewayv1.AllowedRoutes{}).Kinds; len(kinds) > 0 {
		fits := func(k gatewayv1.RouteGroupKind) bool {
			return k.Kind == l.kind && valueOr(k.Group, gatewayv1.GroupName) == gatewayv1.GroupName
		}
		if i := slices.IndexFunc(kinds, func(k gatewayv1.RouteGroupKind) bool { return !fits(k) }); i >= 0 {
			l.badKinds = problemf(gatewayv1.ListenerReasonInvalidRouteKinds, "a %s listener takes no %s", spec.Protocol, kinds[i].Kind)
		}
		if !slices.ContainsFunc(kinds, fits) {
			l.kind = ""
		}
	}
	return l
}

// validHostname does not rely on the CRD's own check: the name goes into HAProxy's files.
func validHostname(name string) bool {
	return name == "" || validation.IsDNS1123Subdomain(strings.TrimPrefix(name, "*.")) == nil
}

func (t *translator) readTLS(g *gatewayv1.Gateway, l *listener) {
	conf := valueOr(l.TLS, gatewayv1.ListenerTLSConfig{})
	if valueOr(conf.Mode, gatewayv1.TLSModeTerminate) != gatewayv1.TLSModeTerminate || len(conf.Options) > 0 {
		l.rejected = problemf(gatewayv1.ListenerReasonUnsupportedValue, "TLS can only be terminated, with no options")
	}
	if len(conf.CertificateRefs) == 0 {
		l.badCertificate = problemf(gatewayv1.ListenerReasonInvalidCertificateRef, "there is no certificateRef")
	}
	for _, ref := range conf.CertificateRefs {
		name := types.NamespacedName{Namespace: string(valueOr(ref.Namespace, gatewayv1.Namespace(g.Namespace))), Name: string(ref.Name)}
		var f *problem
		switch {
		case valueOr(ref.Group, "") != "" || valueOr(ref.Kind, "Secret") != "Secret":
			f = problemf(gatewayv1.ListenerReasonInvalidCertificateRef, "a certificateRef must be a Secret")
		case !t.permits("Gateway", g.Namespace, "Secret", name):
			f = problemf(gatewayv1.ListenerReasonRefNotPermitted, "no ReferenceGrant permits the Secret %s", name)
		default:
			t.out.SecretNamespaces[name.Namespace] = true
			if c := t.certificateIn(t.Secrets[name]); c.err != nil {
				f = problemf(gatewayv1.ListenerReasonInvalidCertificateRef, "the Secret %s: %v", name, c.err)
			} else {
				l.certificates = append(l.certificates, haproxy.Certificate{Hostname: l.hostname, PEM: c.pem, Names: c.names})
			}
		}
		l.badCertificate = cmp.Or(l.badCertificate, f)
	}
}

// admits reports whether the listener takes routes of a kind from a namespace.
func (t *translator) admits(l *listener, kind gatewayv1.Kind, namespace string) bool {
	if l.kind != kind {
		return false
	}
	from := valueOr(valueOr(l.AllowedRoutes, gatewayv1.AllowedRoutes{}).Namespaces, gatewayv1.RouteNamespaces{})
	switch valueOr(from.From, gatewayv1.NamespacesFromSame) {
	case gatewayv1.NamespacesFromAll:
		return true
	case gatewayv1.NamespacesFromSame:
		return namespace == t.Own.Namespace
	case gatewayv1.NamespacesFromSelector:
		selector, err := metav1.LabelSelectorAsSelector(from.Selector)
		object := t.Namespaces[types.NamespacedName{Name: namespace}]
		return err == nil && object != nil && selector.Matches(labels.Set(object.Labels))
	}
	return false
}

// overlap reports the first other HTTPS listener on the same port whose hostname overlaps this listener's.
func (l *listener) overlap(g *gatewayv1.Gateway) *problem {
	for _, other := range g.Spec.Listeners {
		bothHTTPS := l.Protocol == gatewayv1.HTTPSProtocolType && other.Protocol == gatewayv1.HTTPSProtocolType
		if !bothHTTPS || other.Port != l.Port || other.Name == l.Name {
			continue
		}
		hostname := string(valueOr(other.Hostname, ""))
		if haproxy.Covers(hostname, l.hostname) || haproxy.Covers(l.hostname, hostname) {
			return problemf(gatewayv1.ListenerReasonOverlappingHostnames,
				"its hostname overlaps that of the listener %s, so a client may use one connection for both", other.Name)
		}
	}
	return nil
}

func (l *listener) status(g *gatewayv1.Gateway, notProgrammed *problem) gatewayv1.ListenerStatus {
	conflicted := condition(gatewayv1.ListenerConditionConflicted, g, cmp.Or(l.conflict, problemf(gatewayv1.ListenerReasonNoConflicts, "")))
	if l.conflict != nil {
		conflicted.Status = metav1.ConditionTrue
	}
	conditions := []metav1.Condition{
		condition(gatewayv1.ListenerConditionAccepted, g, l.accepted()),
		condition(gatewayv1.ListenerConditionResolvedRefs, g, cmp.Or(l.badKinds, l.badCertificate)),
		condition(gatewayv1.ListenerConditionProgrammed, g, notProgrammed),
		conflicted,
	}
	if overlap := l.overlap(g); overlap != nil { // the API forbids this condition to be false
		overlapping := condition(gatewayv1.ListenerConditionOverlappingTLSConfig, g, overlap)
		overlapping.Status = metav1.ConditionTrue
		conditions = append(conditions, overlapping)
	}
	kinds := []gatewayv1.RouteGroupKind{}
	if l.kind != "" {
		kinds = append(kinds, gatewayv1.RouteGroupKind{Group: new(gatewayv1.Group(gatewayv1.GroupName)), Kind: l.kind})
	}
	return gatewayv1.ListenerStatus{Name: l.Name, AttachedRoutes: l.attached, SupportedKinds: kinds, Conditions: conditions}
}
