package netpol

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A proxy is the pods of a postern gateway-api, and the ports that its routes lead to.
type proxy struct {
	pods     Pods
	backends map[types.NamespacedName][]networkingv1.ServiceBackendPort
}

// proxiesOf reads the Services of Gateways, so that no CRD is needed here. Only one namespace
// is believed: whoever can write a Service there can name any backend.
func proxiesOf(in Input) []proxy {
	bySelector := map[string]proxy{}
	for _, service := range in.Services {
		listed, selector := service.Annotations[configmap.BackendsAnnotation], service.Spec.Selector
		if service.Namespace != in.GatewayAPINamespace || listed == "" || len(selector) == 0 {
			continue
		}
		key := labels.Set(selector).String()
		if _, known := bySelector[key]; !known {
			bySelector[key] = proxy{Pods{service.Namespace, metav1.LabelSelector{MatchLabels: selector}}, map[types.NamespacedName][]networkingv1.ServiceBackendPort{}}
		}
		for backend := range strings.SplitSeq(listed, ",") {
			namespace, rest, _ := strings.Cut(backend, "/")
			name, portText, _ := strings.Cut(rest, ":")
			if port, err := strconv.ParseUint(portText, 10, 16); err == nil {
				to := types.NamespacedName{Namespace: namespace, Name: name}
				bySelector[key].backends[to] = append(bySelector[key].backends[to], networkingv1.ServiceBackendPort{Number: int32(port)})
			}
		}
	}
	var proxies []proxy
	for _, key := range slices.Sorted(maps.Keys(bySelector)) {
		proxies = append(proxies, bySelector[key])
	}
	return proxies
}
