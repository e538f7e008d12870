package access

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

// This file finds the grants that cover a Service under another spelling, by its address, or by its labels.

// grantedAsService returns a verdict that allows d, or else the most useful refusal. typed is the refusal of the typed spelling.
func (s *loginState) grantedAsService(d destination, ip netip.Addr, limit reach, typed Verdict, trySpellings bool) Verdict {
	// The client may see a refusal that follows from the name alone, but none that shows that the Service exists.
	public, private := typed, Verdict{}
	known := s.LookupService(d.ref.Service)
	switch {
	case !trySpellings:
	case d.named.Host == "":
		private = s.grantedAsSpelling(d.ref, limit)
	default:
		public = better(public, s.grantedAsSpelling(d.ref, limit))
		if !public.Allowed() && public.ConditionErr == nil && d.ref.Pod != "" && known != nil && known.Headless && s.belongsTo(known, ip) {
			private = s.grantedAsSpelling(s.names.Ref(known.Name, ""), limit)
		}
	}
	if public.Allowed() {
		return public
	}
	if !private.Allowed() && limit != onlyExactHosts && known != nil && (d.ref.Pod == "" || known.Headless) {
		selected := s.grantedBySelector(known)
		if err := s.checkSelected(selected, known, ip); err != nil {
			return refuse(selected.ConfigMap, selected.Pattern, "%v", err)
		}
		private = better(private, selected)
	}
	switch {
	case private.Allowed():
		return private
	case private.urgency() > public.urgency():
		return private.ShownAs(s.withReason(public, Dial))
	}
	return public
}

// better returns the first verdict that allows, or else the more useful refusal.
func better(a, b Verdict) Verdict {
	if !a.Allowed() && (b.Allowed() || b.urgency() > a.urgency()) {
		return b
	}
	return a
}

// grantedAsSpelling judges each spelling but the typed one as if it had been typed.
func (s *loginState) grantedAsSpelling(ref service.Ref, limit reach) (verdict Verdict) {
	for host := range s.Spellings(ref) {
		if host == s.asked.Host {
			continue
		}
		isFull := len(host) == len(ref.Full)-1
		usable := func(p Pattern) bool {
			return p.name != "" && (limit == allGrants || p.oneHost()) && (!p.absolute || isFull)
		}
		spelt := address.Address{Host: host, Port: s.asked.Port}
		verdict = better(verdict, s.findGrant(Dial, spelt, dialing(spelt, netip.Addr{}).and(usable)))
		if verdict.Allowed() {
			break
		}
	}
	return verdict
}

// grantedBySelector looks for an item of services that picks the Service. Conditions see one spelling, whichever was typed.
func (s *loginState) grantedBySelector(svc *service.Service) Verdict {
	if s.selectors.get(svc.Name.Namespace) == nil || !s.selectable(svc) {
		return Verdict{}
	}
	port, found := s.portOf(svc, s.asked.Port)
	if !found {
		port = service.Port{}
	}
	picks := func(g *ServiceGrant) bool {
		return g.Picks(svc) && (g.coversPort(port) || g.coversPort(service.Port{Number: s.asked.Port}))
	}
	spelt := address.Address{Host: s.names.Usual(s.names.Ref(svc.Name, "")), Port: s.asked.Port}
	return s.findGrant(Dial, spelt, match{picks: picks})
}

// checkSelected confines a verdict of grantedBySelector to the Service's own ports and addresses. Whoever owns the Service chooses what
// its name resolves to, and DNS may still have the answer for an earlier ExternalName.
func (s *loginState) checkSelected(verdict Verdict, svc *service.Service, ip netip.Addr) error {
	if !verdict.Allowed() {
		return nil
	}
	if _, found := s.portOf(svc, s.asked.Port); !found {
		return s.noSuchPort(svc, s.asked.Port)
	}
	if !s.belongsTo(svc, ip) {
		return fmt.Errorf("%s is not an address of the Service %s (DNS may be out of date)", ip, svc.Name)
	}
	return nil
}

// selectable reports whether a selector may pick a Service. One that can lead to any address must not be picked, or the right to label
// it would be the right to reach anything.
func (t *Table) selectable(svc *service.Service) bool {
	writer := service.WrittenByKubernetes
	switch {
	case svc.Deleting || !t.Reads(svc.Name.Namespace):
		return false
	case svc.Backing == service.Manual && t.Imports[svc.Name]:
		writer = service.WrittenByPostern
	case svc.Backing != service.Pods:
		return false
	}
	for _, slice := range t.slicesOf.get(svc.Name) {
		if slice.value.Writer != writer {
			return false
		}
	}
	return true
}

// belongsTo reports whether ip is an address that the Service's names lead to. The zero address, of a name not yet resolved, is one.
func (t *Table) belongsTo(svc *service.Service, ip netip.Addr) bool {
	if !ip.IsValid() || slices.Contains(svc.ClusterIPs, ip) {
		return true
	}
	return svc.Headless && slices.ContainsFunc(t.slicesOf.get(svc.Name), func(s indexed[*service.Slice]) bool { return s.value.Has(ip) })
}
