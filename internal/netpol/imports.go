package netpol

import (
	"cmp"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/postern-dev/postern/discovery"
)

func portsByService(imports []discovery.Import) map[types.NamespacedName][]corev1.ServicePort {
	byService := map[types.NamespacedName][]corev1.ServicePort{}
	for _, i := range imports {
		for _, port := range i.TargetPorts() {
			byService[i.Service] = append(byService[i.Service], corev1.ServicePort{
				Name: port.Name, Port: int32(port.Port), TargetPort: intstr.FromInt32(int32(port.TargetPort)),
			})
		}
	}
	for _, ports := range byService {
		slices.SortFunc(ports, func(a, b corev1.ServicePort) int {
			return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.TargetPort.IntVal, b.TargetPort.IntVal))
		})
	}
	return byService
}

// isImport is also true for the Service of an import that was just removed, and for a Service that is not adopted yet.
func (b *builder) isImport(service *corev1.Service) bool {
	if isGenerated(service) {
		return discovery.Labels(b.Gateway).AsSelector().Matches(labels.Set(service.Labels))
	}
	return len(service.Spec.Selector) == 0 && b.imported[types.NamespacedName{Namespace: service.Namespace, Name: service.Name}] != nil
}

// isGenerated reports whether a Service is the import of any gateway.
func isGenerated(service *corev1.Service) bool {
	for key := range discovery.Labels(types.NamespacedName{}) {
		if service.Labels[key] == "" {
			return false
		}
	}
	return true
}

func (b *builder) importTargets() (targets []*target) {
	recorded := b.recordedOn(b.gatewayPolicyName())
	for _, name := range slices.SortedFunc(maps.Keys(b.imported), compareNames) {
		t := &target{name: name, pods: b.gateway, ports: b.imported[name]}
		switch service := b.Services[name]; {
		case service != nil && !b.isImport(service):
			t.nameTaken = true
		case b.Stale != nil && b.Stale(name.Namespace):
			t.settings = recorded[name.String()]
		case service != nil:
			var err error
			if t.settings, err = readSettings(service); err != nil {
				t.settings = b.fallBack(name, err, t.settings, recorded)
			}
		}
		targets = append(targets, t)
	}
	return targets
}

// guardImports puts all of the gateway's ports in one policy. It changes in one write, so the rule for the open ports is never
// missing, and a port that moves to another import never admits the previous import's clients.
func (b *builder) guardImports(imports []*target) {
	guarded, recorded := map[uint16]bool{}, map[string]settings{}
	if existing := b.Existing[b.gatewayPolicyName()]; b.ImportsIncomplete && existing != nil && len(existing.Spec.Ingress) > 0 {
		guarded = portsLeftOut(existing.Spec.Ingress[0].Ports)
		maps.Copy(recorded, b.recordedOn(b.gatewayPolicyName()))
	}
	var rules []networkingv1.NetworkPolicyIngressRule
	for _, t := range imports {
		delete(recorded, t.name.String())
		if t.Enabled != nil || t.asksForClients() {
			recorded[t.name.String()] = t.settings
		}
		if t.Enabled != nil && !*t.Enabled {
			continue
		}
		for _, port := range t.ports {
			guarded[uint16(port.TargetPort.IntVal)] = true
		}
		if !t.nameTaken {
			rules = append(rules, b.admit(t)...)
		}
	}
	for _, port := range b.OpenPorts {
		delete(guarded, port)
	}
	policy := b.newPolicy(b.gatewayPolicyName(), b.Gateway, b.gateway)
	policy.Spec.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
	policy.Spec.Ingress = append([]networkingv1.NetworkPolicyIngressRule{{Ports: allPortsBut(guarded)}}, rules...)
	record(policy, recorded)
}

// allPortsBut leaves every other port open, because rules and ssh -R may listen on any of them.
func allPortsBut(guarded map[uint16]bool) []networkingv1.NetworkPolicyPort {
	ports := []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolUDP)}} // for sidecars
	first := 1
	for port := 1; port <= math.MaxUint16+1; port++ {
		if port <= math.MaxUint16 && !guarded[uint16(port)] {
			continue
		}
		if first < port {
			open := networkingv1.NetworkPolicyPort{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt(first))}
			if first < port-1 {
				open.EndPort = new(int32(port - 1))
			}
			ports = append(ports, open)
		}
		first = port + 1
	}
	return ports
}

// portsLeftOut undoes allPortsBut.
func portsLeftOut(open []networkingv1.NetworkPolicyPort) map[uint16]bool {
	guarded := map[uint16]bool{}
	for port := range uint16(math.MaxUint16) {
		guarded[port+1] = true
	}
	for _, span := range open {
		if span.Port != nil {
			for port := span.Port.IntVal; port <= *cmp.Or(span.EndPort, &span.Port.IntVal); port++ {
				delete(guarded, uint16(port))
			}
		}
	}
	return guarded
}
