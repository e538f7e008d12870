package access

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

// This file finds the denials that cover a Service under another spelling, or by an address that leads to it.

// deniedAsSpelling matches the denials against the spellings of the Service or the pod that d leads to. If it leads to none, a denial that
// can only mean a Service still holds for the name, because that Service may appear at any time.
func (s *loginState) deniedAsSpelling(d destination) (Verdict, bool) {
	ref, applies := d.ref, func(Pattern) bool { return true }
	if len(s.restrictions) > 0 && !ref.IsValid() && d.relative {
		ref = s.refOfName(d.named)
		applies = func(p Pattern) bool { return s.meansOnlyService(p, ref) }
	}
	if len(s.restrictions) == 0 || !ref.IsValid() {
		return Verdict{}, false
	}
	verdict, denied := s.deniedByName(ref, d.named.Port, applies)
	if !denied && ref.Pod != "" {
		return s.deniedByName(s.names.Ref(ref.Service, ""), d.named.Port, applies)
	}
	return verdict, denied
}

func (s *loginState) deniedByName(ref service.Ref, port uint16, applies func(Pattern) bool) (Verdict, bool) {
	for host := range s.names.WithAllSpellings().Spellings(ref) {
		byName := dialing(address.Address{Host: host, Port: port}, netip.Addr{}).and(func(p Pattern) bool { return p.name != "" && applies(p) })
		if verdict, denied := s.denied(byName); denied {
			return verdict, true
		}
	}
	return Verdict{}, false
}

// A servicePort is a port of a Service, by which a denial may name a destination.
type servicePort struct {
	service service.Name
	port    uint16
}

// deniedAsService matches the denials against every Service and endpoint that a stream to one of the addresses could reach.
func (s *loginState) deniedAsService(d destination, ips []netip.Addr) (Verdict, bool) {
	if len(s.restrictions) == 0 {
		return Verdict{}, false
	}
	if verdict, denied := s.deniedAsSpelling(d); denied {
		return verdict, true
	}
	var reached []servicePort
	for _, ip := range ips {
		target := netip.AddrPortFrom(ip.Unmap().WithZone(""), d.named.Port)
		reached = s.appendServicesOf(reached, target)
		for _, owner := range s.clusterIPs.get(target.Addr()) {
			reached = append(reached, servicePort{owner.value.Name, target.Port()})
			for endpoint := range s.endpointsBehind(owner.value, target.Port()) {
				byAddress := dialing(address.Address{Port: endpoint.Port()}, endpoint.Addr()).and(func(p Pattern) bool { return p.prefix.IsValid() })
				if verdict, denied := s.denied(byAddress); denied {
					return verdict, true
				}
				reached = s.appendServicesOf(reached, endpoint)
			}
		}
	}
	for _, r := range reached {
		if r == (servicePort{d.ref.Service, d.named.Port}) { // deniedAsSpelling has tried it
			continue
		}
		if verdict, denied := s.deniedByName(s.names.Ref(r.service, ""), r.port, func(Pattern) bool { return true }); denied {
			return verdict, true
		}
	}
	return Verdict{}, false
}

// appendServicesOf adds the ports of Services that lead to an endpoint, unless the list has them.
func (t *Table) appendServicesOf(list []servicePort, endpoint netip.AddrPort) []servicePort {
	add := func(name service.Name, port uint16) {
		if !slices.Contains(list, servicePort{name, port}) {
			list = append(list, servicePort{name, port})
		}
	}
	for slice := range t.slicesWith(endpoint.Addr()) {
		svc := t.LookupService(slice.Service)
		if svc != nil && svc.Headless && len(svc.Ports) == 0 { // its name leads to every port of the pod
			add(svc.Name, endpoint.Port())
		}
		for _, target := range slice.Ports {
			if target.Number != endpoint.Port() {
				continue
			}
			if svc == nil || svc.Headless { // clients of a headless Service use the target port
				add(slice.Service, target.Number)
			}
			if svc == nil {
				continue
			}
			if port, found := service.PortNamed(svc.Ports, target.Name); found {
				add(svc.Name, port.Number)
			}
		}
	}
	return list
}

// unreadableDenial describes a denial of the login that may name a Service whose addresses the gateway should know and cannot read.
// It returns "" if there is none.
func (s *loginState) unreadableDenial() string {
	for _, unreadable := range s.unreadable {
		if !slices.Contains(s.scope.Required, unreadable.Namespace) {
			continue
		}
		for _, entry := range s.restrictions {
			for _, p := range entry.Deny {
				if p.name != "" && s.names.MayNameServiceIn(p.name, unreadable.Namespace) {
					return fmt.Sprintf("the gateway cannot read the Services that deny %q in %s covers", p.Text, entry.ConfigMap)
				}
			}
		}
	}
	return ""
}
