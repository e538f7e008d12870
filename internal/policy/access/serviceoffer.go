package access

import (
	"maps"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

// OfferTo returns the Services that a linked site's login is granted by name, by a wildcard or by label. It leaves out imports, so that
// nothing is passed on to a third site unasked. It reports false if the login itself is refused.
func (t *Table) OfferTo(login Login, now time.Time) (service.Offer, bool) {
	s, verdict := t.loginStateOf(login, now)
	if !verdict.Allowed() {
		return service.Offer{}, false
	}
	grants := s.serviceGrants()
	var offer service.Offer
	for _, selector := range grants.selectors {
		if !t.Reads(selector.Namespace) {
			offer.Unread = append(offer.Unread, selector.Namespace)
		}
	}
	for name := range grants.named {
		if t.scope.Follows(name.Namespace) && !t.Reads(name.Namespace) && service.IsLabel(name.Namespace) {
			offer.Unread = append(offer.Unread, name.Namespace)
		}
	}
	slices.Sort(offer.Unread)
	offer.Unread = slices.Compact(offer.Unread)
	for _, svc := range s.candidates(grants) {
		offered := service.Offered{Namespace: svc.Name.Namespace, Name: svc.Name.Name, Headless: svc.Headless}
		for _, port := range s.ClientPorts(svc) {
			_, repeated := service.PortNumbered(offered.Ports, port.Number) // two ports of a headless Service may have one target
			if !repeated && len(offered.Ports) < service.MaxOfferedPorts && s.mayDial(s.names.Ref(svc.Name, ""), port) {
				offered.Ports = append(offered.Ports, port)
			}
		}
		if offered.Ports == nil {
			continue
		}
		if svc.Headless {
			offered.Members = s.membersOf(svc.Name, offered.Ports)
		}
		offer.Services = append(offer.Services, offered)
	}
	return offer, true
}

// serviceGrants are a login's grants that may cover Services. They only narrow down what is decided.
type serviceGrants struct {
	selectors []*ServiceGrant
	wildcards []Pattern
	named     map[service.Name][]service.Port // with the ports that are granted one by one
}

func (s *loginState) serviceGrants() serviceGrants {
	grants := serviceGrants{named: map[service.Name][]service.Port{}}
	for _, entry := range s.grantingEntries {
		grants.selectors = append(grants.selectors, entry.Services...)
		for _, p := range entry.Dial {
			if p.everyHost() || p.name != "" && !p.oneHost() {
				grants.wildcards = append(grants.wildcards, p)
				continue
			}
			ref := s.refOfName(address.Address{Host: p.name, Absolute: p.absolute})
			if !ref.IsValid() || ref.Pod != "" || ref.Short && !s.exists(ref) {
				continue
			}
			ports := grants.named[ref.Service]
			if p.low == p.high {
				ports = append(ports, service.Port{Number: p.low})
			}
			grants.named[ref.Service] = ports
		}
	}
	return grants
}

// candidates are sorted by name. A Service in a namespace that is not followed is known only from its grants.
func (s *loginState) candidates(grants serviceGrants) (services []*service.Service) {
	for svc := range s.services.all() {
		_, named := grants.named[svc.Name]
		covered := func(port service.Port) bool {
			return s.anyCovers(grants.wildcards, s.names.Ref(svc.Name, ""), port.Number)
		}
		picked := func(g *ServiceGrant) bool { return g.Picks(svc) }
		if svc.Deleting || s.IsImport(svc) {
			continue
		}
		if named || slices.ContainsFunc(grants.selectors, picked) || grants.wildcards != nil && slices.ContainsFunc(s.ClientPorts(svc), covered) {
			services = append(services, svc)
		}
	}
	for name, ports := range grants.named {
		if !s.scope.Follows(name.Namespace) && !s.Imports[name] && service.IsLabel(name.Name) && service.IsLabel(name.Namespace) {
			services = append(services, &service.Service{Name: name, Ports: ports})
		}
	}
	slices.SortFunc(services, func(a, b *service.Service) int { return compareNames(a.Name, b.Name) })
	return services
}

// IsImport goes by the label, so it is also true for the import of another gateway. It is false for a Service whose name an import
// only wants, or a peer could withdraw that Service by offering one of the same name.
func (t *Table) IsImport(svc *service.Service) bool { return svc.Labels[service.GatewayLabel] != "" }

func (s *loginState) mayDial(ref service.Ref, port service.Port) bool {
	if !ref.IsValid() {
		return false
	}
	target := address.Address{Host: s.names.Usual(ref), Port: port.Number}
	verdict := s.decide(Request{Login: s.login, Action: Dial, Target: target, Resolved: s.Resolve(ref), LookedUp: ref.Full})
	return verdict.Allowed() || verdict.Outcome == AllowedByName
}

// membersOf lists the pods of a headless Service that may be dialled at one of the ports.
func (s *loginState) membersOf(name service.Name, ports []service.Port) (members []service.Member) {
	ready := map[string]bool{}
	for _, slice := range s.slicesOf.get(name) {
		for _, endpoint := range slice.value.Endpoints {
			ready[endpoint.Hostname] = ready[endpoint.Hostname] || endpoint.Ready
		}
	}
	for _, pod := range slices.Sorted(maps.Keys(ready)) {
		reachable := func(port service.Port) bool { return s.mayDial(s.names.Ref(name, pod), port) }
		if len(members) < service.MaxMembers && slices.ContainsFunc(ports, reachable) {
			members = append(members, service.Member{Name: pod, Ready: ready[pod]})
		}
	}
	return members
}
