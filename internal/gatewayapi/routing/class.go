package routing

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/postern-dev/postern/internal/gatewayapi/haproxy"
	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// features are sorted, as the API demands.
var features = []gatewayv1.FeatureName{
	"Gateway", "GatewayHTTPListenerIsolation", "GatewayInfrastructurePropagation", "GatewayPort8080",
	"HTTPRoute", "HTTPRoute303RedirectStatusCode", "HTTPRoute307RedirectStatusCode", "HTTPRoute308RedirectStatusCode",
	"HTTPRouteBackendProtocolH2C", "HTTPRouteBackendProtocolWebSocket", "HTTPRouteBackendRequestHeaderModification", "HTTPRouteBackendTimeout",
	"HTTPRouteDestinationPortMatching", "HTTPRouteHostRewrite", "HTTPRouteMethodMatching", "HTTPRouteNamedRouteRule", "HTTPRouteParentRefPort",
	"HTTPRoutePathRedirect", "HTTPRoutePathRewrite", "HTTPRoutePortRedirect", "HTTPRouteQueryParamMatching", "HTTPRouteRequestTimeout",
	"HTTPRouteResponseHeaderModification", "HTTPRouteSchemeRedirect", "ReferenceGrant", "TCPRoute",
}

type parameters struct {
	haproxy.Settings
	serviceType        corev1.ServiceType
	serviceAnnotations map[string]string
}

// readClass keeps the last valid parameters after an invalid edit. If there are none, the class's Gateways are not served.
func (t *translator) readClass(class *gatewayv1.GatewayClass) {
	if class.Spec.ControllerName != t.ControllerName {
		return
	}
	var f *problem
	if p, err := t.readParameters(class.Spec.ParametersRef); err == nil {
		t.out.parameters[class.Name] = p
	} else {
		f = problemf(gatewayv1.GatewayClassReasonInvalidParameters, "%v", err)
		if p, known := t.Previous.parameters[class.Name]; known {
			t.out.parameters[class.Name] = p
		}
	}
	status := gatewayv1.GatewayClassStatus{Conditions: []metav1.Condition{condition(gatewayv1.GatewayClassConditionStatusAccepted, class, f)}}
	for _, name := range features {
		status.SupportedFeatures = append(status.SupportedFeatures, gatewayv1.SupportedFeature{Name: name})
	}
	t.out.Classes[nameOf(class)] = status
}

func (t *translator) readParameters(ref *gatewayv1.ParametersReference) (parameters, error) {
	p := parameters{serviceType: corev1.ServiceTypeLoadBalancer, Settings: haproxy.Settings{
		ClientTimeout: time.Minute, ServerTimeout: 5 * time.Minute, TunnelTimeout: time.Hour, MaxConnections: 10_000,
	}}
	if ref == nil {
		return p, nil
	}
	name := types.NamespacedName{Namespace: string(valueOr(ref.Namespace, gatewayv1.Namespace(t.Own.Namespace))), Name: ref.Name}
	if ref.Group != "" || ref.Kind != "ConfigMap" || name.Namespace != t.Own.Namespace {
		return p, fmt.Errorf("parametersRef must name a ConfigMap in the namespace %s", t.Own.Namespace)
	}
	cm := t.ConfigMaps[name]
	if cm == nil {
		return p, fmt.Errorf("the ConfigMap %s does not exist", name)
	}
	for _, key := range slices.Sorted(maps.Keys(cm.Data)) {
		if err := p.set(key, cm.Data[key]); err != nil {
			return p, fmt.Errorf("%s: %s: %w", name.Name, key, err)
		}
	}
	return p, nil
}

var parameterKeys = []string{
	"service_type", "service_annotations", "client_timeout", "server_timeout", "tunnel_timeout", "max_connections", "tls_min_version",
}

func (p *parameters) set(key, value string) (err error) {
	switch text := strings.TrimSpace(value); key {
	case "service_type":
		known := []corev1.ServiceType{corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeNodePort, corev1.ServiceTypeClusterIP}
		i := slices.IndexFunc(known, func(t corev1.ServiceType) bool { return strings.EqualFold(string(t), text) })
		if i < 0 {
			return errors.New("expected LoadBalancer, NodePort or ClusterIP")
		}
		p.serviceType = known[i]
	case "service_annotations":
		p.serviceAnnotations, err = readAnnotations(value)
	case "client_timeout":
		p.ClientTimeout, err = readTimeout(text)
	case "server_timeout":
		p.ServerTimeout, err = readTimeout(text)
	case "tunnel_timeout":
		p.TunnelTimeout, err = readTimeout(text)
	case "max_connections":
		if p.MaxConnections, err = strconv.Atoi(text); err != nil || p.MaxConnections < 1 || p.MaxConnections > 100_000 {
			return errors.New("expected a number from 1 to 100000")
		}
	case "tls_min_version":
		version := strings.TrimLeft(strings.ToLower(text), "tlsv ")
		p.RequireTLS13 = version == "1.3"
		if version != "1.2" && version != "1.3" {
			return errors.New("expected 1.2 or 1.3")
		}
	default:
		return fmt.Errorf("unknown data key (%s)", spelling.Suggest(key, parameterKeys))
	}
	return err
}

// readTimeout treats zero as no limit, as the API does.
func readTimeout(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%.40q is not a time such as 30s or 5m", text)
	} else if d == 0 {
		return haproxy.Forever, nil
	}
	return min(max(d, time.Millisecond), haproxy.Forever), nil
}

func readAnnotations(text string) (map[string]string, error) {
	documents, syntaxErr := yamltree.Parse(text)
	switch {
	case syntaxErr != nil:
		return nil, syntaxErr
	case len(documents) == 0:
		return nil, nil
	case len(documents) > 1 || documents[0].Kind != yamltree.Map:
		return nil, errors.New("expected one mapping of names to text")
	}
	annotations := map[string]string{}
	for _, field := range documents[0].Fields {
		value, err := field.Value.Word("text")
		if field.Error != "" || validation.IsQualifiedName(field.Key) != nil {
			err = errors.New(cmp.Or(field.Error, "cannot name an annotation"))
		}
		annotations[field.Key] = value
		if err != nil {
			return nil, fmt.Errorf("line %d: %.80q: %w", field.Line, field.Key, err)
		}
	}
	return annotations, nil
}
