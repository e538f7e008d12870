package routing

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// Target ports are below the kernel's ephemeral ports.
const firstTargetPort, targetPorts = 20000, 10000

// The API server rejects a Service with more than 256 KiB of annotations.
const longestBackendList = 200 << 10

func listWithin(items []string, size int) string {
	list := strings.Join(items, ",")
	if len(list) > size {
		return list[:max(0, strings.LastIndexByte(list[:size+1], ','))]
	}
	return list
}

func (t *translator) owns(service *corev1.Service) bool {
	return service.Namespace == t.Own.Namespace && discovery.Labels(t.Own).AsSelector().Matches(labels.Set(service.Labels))
}

const servicePrefix = "gateway-"

func serviceName(gateway string) string {
	name := servicePrefix + gateway
	if validation.IsDNS1035Label(name) != nil {
		name = fmt.Sprintf("%.54s-%.4x", strings.ReplaceAll(name, ".", "-"), sha256.Sum256([]byte(gateway)))
	}
	return name
}

// targetPort returns 0 if the Service does not map the port to one of ours.
func targetPort(service *corev1.Service, port int32) int32 {
	if service != nil {
		for _, p := range service.Spec.Ports {
			if target := p.TargetPort.IntVal; p.Port == port && firstTargetPort <= target && target < firstTargetPort+targetPorts {
				return target
			}
		}
	}
	return 0
}

// serviceFor adds a Gateway's wanted Service to the Output, and returns its existing Service.
func (t *translator) serviceFor(g *gateway, ports []int32) (*corev1.Service, *problem) {
	name := types.NamespacedName{Namespace: g.Namespace, Name: serviceName(g.Name)}
	have, own := t.Services[name], t.Services[t.Own]
	var selector map[string]string
	switch {
	case len(ports) == 0:
		if have != nil && t.owns(have) { // keep the Service, so that an invalid edit does not lose the Gateway's address
			t.out.Services = append(t.out.Services, have)
		}
		return nil, nil
	case have != nil && !t.owns(have):
		return nil, problemf(gatewayv1.GatewayReasonNoResources, "the Service %s exists and is not this Gateway's", name.Name)
	case own != nil && len(own.Spec.Selector) > 0:
		selector = own.Spec.Selector
	case have != nil:
		selector = have.Spec.Selector
	default:
		return nil, problemf(gatewayv1.GatewayReasonNoResources,
			"the Service %s, which finds the pods, is missing or has no selector", t.Own.Name)
	}

	want := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name: name.Name, Namespace: name.Namespace, Labels: map[string]string{}, Annotations: labels.Merge(g.serviceAnnotations, nil),
			OwnerReferences: []metav1.OwnerReference{{APIVersion: gatewayv1.GroupVersion.String(), Kind: "Gateway", Name: g.Name, UID: g.UID}},
		},
		Spec: corev1.ServiceSpec{Type: g.serviceType, Selector: selector},
	}
	infrastructure := valueOr(g.Spec.Infrastructure, gatewayv1.GatewayInfrastructure{})
	for key, value := range infrastructure.Labels {
		want.Labels[string(key)] = string(value)
	}
	for key, value := range infrastructure.Annotations {
		want.Annotations[string(key)] = string(value)
	}
	maps.Copy(want.Labels, discovery.Labels(t.Own))
	if validation.IsValidLabelValue(g.Name) == nil {
		want.Labels[gatewayv1.GatewayNameLabelKey] = g.Name
	}
	slices.Sort(g.backends)
	want.Annotations[configmap.BackendsAnnotation] = listWithin(slices.Compact(g.backends), longestBackendList)
	for _, port := range ports {
		target := targetPort(have, port)
		if target == 0 || t.served[target] { // a manual edit may have mapped two ports to one target
			target, have = t.freePort(g.Name, port), withoutPort(have, port)
		}
		t.served[target] = true
		want.Spec.Ports = append(want.Spec.Ports, corev1.ServicePort{
			Name: fmt.Sprint("port-", port), Protocol: corev1.ProtocolTCP, Port: port, TargetPort: intstr.FromInt32(target),
		})
	}
	t.out.Services = append(t.out.Services, want)
	return have, nil
}

func withoutPort(service *corev1.Service, port int32) *corev1.Service {
	if service = service.DeepCopy(); service != nil {
		service.Spec.Ports = slices.DeleteFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port })
	}
	return service
}

// freePort starts from a hash, so that it does not reuse a port that was just released, to which nodes may still send traffic.
func (t *translator) freePort(gateway string, port int32) int32 {
	sum := sha256.Sum256(fmt.Append(nil, gateway, port))
	start := int32(binary.BigEndian.Uint32(sum[:]) % targetPorts)
	for i := range int32(targetPorts) {
		if target := firstTargetPort + (start+i)%targetPorts; !t.ports[target] {
			t.ports[target] = true
			return target
		}
	}
	return 0
}
