package netpol

import (
	"cmp"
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

// A proxy is the pods of an ingress controller or of a postern gateway-api, and the ports that they forward to.
type proxy struct {
	pods     Pods
	backends backendPorts
	role     string // part of the hash in its egress policies' names, so it must not change
}

type backendPorts map[types.NamespacedName][]networkingv1.ServiceBackendPort // by Service

// proxiesOf reads the Services of Gateways, so that it needs no CRD. It trusts only one namespace, because whoever can write a
// Service there can name any backend.
func proxiesOf(in Input) (proxies []proxy) {
	if in.IngressController != nil {
		proxies = append(proxies, proxy{*in.IngressController, backendsOf(in.Ingresses), "the ingress controller"})
	}
	bySelector := map[string]proxy{}
	for _, service := range in.Services {
		listed, selector := service.Annotations[configmap.BackendsAnnotation], service.Spec.Selector
		if service.Namespace != in.GatewayAPINamespace || listed == "" || len(selector) == 0 {
			continue
		}
		key := labels.Set(selector).String()
		if _, known := bySelector[key]; !known {
			bySelector[key] = proxy{Pods{service.Namespace, metav1.LabelSelector{MatchLabels: selector}}, backendPorts{}, "the Gateways of " + key}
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
	for _, key := range slices.Sorted(maps.Keys(bySelector)) {
		proxies = append(proxies, bySelector[key])
	}
	return proxies
}

// backendsOf returns, for each Service, the ports that Ingresses lead to.
func backendsOf(ingresses []*networkingv1.Ingress) backendPorts {
	ports := backendPorts{}
	for _, ingress := range ingresses {
		add := func(backend *networkingv1.IngressBackend) {
			if backend != nil && backend.Service != nil {
				name := types.NamespacedName{Namespace: ingress.Namespace, Name: backend.Service.Name}
				ports[name] = append(ports[name], backend.Service.Port)
			}
		}
		add(ingress.Spec.DefaultBackend)
		for _, rule := range ingress.Spec.Rules {
			for _, path := range cmp.Or(rule.HTTP, &networkingv1.HTTPIngressRuleValue{}).Paths {
				add(&path.Backend)
			}
		}
	}
	return ports
}
