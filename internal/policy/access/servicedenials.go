package access

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

// This file finds the denials that cover a Service under another spelling, or by an address that leads to it.

// deniedAsSpelling matches the denials against the spellings of the Service or the pod that d leads to. If it leads to none, a denial of
// exactly that Service still holds for the name, because that Service may appear at any time.
func (s *loginState) deniedAsSpelling(d destination) (Verdict, bool) {
	ref, applies := d.ref, func(Pattern) bool { return true }
	if len(s.restrictions) > 0 && !ref.IsValid() && d.relative {
		ref = s.refOfName(d.named)
		applies = func(p Pattern) bool { return s.namesExactly(p, ref) }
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

// maxWalk bounds the endpoints and slices that one decision visits. Whoever owns a namespace chooses how many there are.
const maxWalk = 50_000

// A servicePort is a port of a Service or of one of its pods, by which a denial may name a destination.
type servicePort struct {
	service service.Name
	pod     string
	port    uint16
}

// A denialWalk follows a destination to its endpoints, and from those to the other Services that lead to them.
type denialWalk struct {
	*loginState
	byName, byAddress bool // whether the login has any such denial
	tried             map[servicePort]struct{}
	steps             int
	refusal           Verdict

	// A Service may have thousands of endpoints, so one match serves them all, and a slice is tried once for a run of them.
	endpoint   [1]netip.Addr
	ofEndpoint match
	lastSlice  *service.Slice
	lastPort   uint16
}

// deniedAsService matches the denials against every Service and endpoint that a stream to one of the addresses could reach.
func (s *loginState) deniedAsService(d destination, ips []netip.Addr) (Verdict, bool) {
	if len(s.restrictions) == 0 {
		return Verdict{}, false
	}
	if verdict, denied := s.deniedAsSpelling(d); denied {
		return verdict, true
	}
	w := denialWalk{loginState: s, tried: map[servicePort]struct{}{{d.ref.Service, "", d.named.Port}: {}}}
	w.ofEndpoint = match{ips: w.endpoint[:], covers: func(p Pattern) bool {
		return p.prefix.Contains(w.endpoint[0]) && p.hasPort(w.ofEndpoint.target.Port)
	}}
	for _, entry := range s.restrictions {
		w.byName, w.byAddress = w.byName || entry.deniesNames, w.byAddress || entry.deniesAddresses
	}
	for _, ip := range ips {
		if w.deniesTarget(netip.AddrPortFrom(ip.Unmap().WithZone(""), d.named.Port)) {
			return w.refusal, true
		}
	}
	return Verdict{}, false
}

func (w *denialWalk) deniesTarget(target netip.AddrPort) bool {
	if w.deniesServicesOf(target) {
		return true
	}
	for _, owner := range w.clusterIPs.get(target.Addr()) {
		if w.deniesPort(servicePort{owner.value.Name, "", target.Port()}) {
			return true
		}
		for endpoint := range w.endpointsBehind(owner.value, target.Port()) {
			if w.deniesAddress(endpoint) || w.deniesServicesOf(endpoint) {
				return true
			}
		}
	}
	return false
}

// exhausted counts a step, and refuses once there have been too many.
func (w *denialWalk) exhausted() bool {
	w.steps++
	if w.steps > maxWalk {
		w.refusal = refuse("", "", "the target leads to more than %d endpoints and Services, which is too many to check the denials", maxWalk)
	}
	return w.steps > maxWalk
}

func (w *denialWalk) deniesAddress(endpoint netip.AddrPort) (denied bool) {
	if w.byAddress {
		w.endpoint[0], w.ofEndpoint.target.Port = endpoint.Addr(), endpoint.Port()
		w.refusal, denied = w.denied(w.ofEndpoint)
	}
	return denied || w.exhausted()
}

func (w *denialWalk) deniesPort(p servicePort) (denied bool) {
	if _, tried := w.tried[p]; tried || !w.byName {
		return false
	}
	w.tried[p] = struct{}{}
	w.refusal, denied = w.deniedByName(w.names.Ref(p.service, p.pod), p.port, func(Pattern) bool { return true })
	return denied
}

// deniesServicesOf tries the pod's own names, and each port of a Service that leads to an endpoint.
func (w *denialWalk) deniesServicesOf(endpoint netip.AddrPort) bool {
	if !w.byName {
		return false
	}
	for slice := range w.slicesWith(endpoint.Addr()) {
		pod, _ := slice.Find(endpoint.Addr())
		if w.exhausted() || pod.Hostname != "" && w.deniesPort(servicePort{slice.Service, pod.Hostname, endpoint.Port()}) {
			return true
		}
		if slice == w.lastSlice && endpoint.Port() == w.lastPort {
			continue
		}
		w.lastSlice, w.lastPort = slice, endpoint.Port()
		svc := w.LookupService(slice.Service)
		target, isTarget := service.PortNumbered(slice.Ports, endpoint.Port())
		// Clients of a headless Service use the target port. If it has no ports, its name leads to every port of the pod.
		direct := isTarget && (svc == nil || svc.Headless) || svc != nil && svc.Headless && len(svc.Ports) == 0
		if direct && w.deniesPort(servicePort{slice.Service, "", endpoint.Port()}) {
			return true
		}
		if isTarget && svc != nil && w.deniesPortsTo(svc, slice, target.Number) {
			return true
		}
	}
	return false
}

// deniesPortsTo tries the ports of a Service that have a target port. There may be several.
func (w *denialWalk) deniesPortsTo(svc *service.Service, slice *service.Slice, targetPort uint16) bool {
	return slices.ContainsFunc(slice.Ports, func(target service.Port) bool {
		if target.Number != targetPort {
			return false
		}
		port, found := service.PortNamed(svc.Ports, target.Name)
		return w.exhausted() || found && w.deniesPort(servicePort{svc.Name, "", port.Number})
	})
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
