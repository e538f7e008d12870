package access

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

// A destination is the target of a dial, with what it is taken to lead to.
type destination struct {
	// named is the target without its Host if that is an address, so that a pattern with * never matches the text of an address.
	named address.Address
	// ref is the Service or the pod that the target leads to, or zero.
	ref service.Ref
	// relative means that the name may have been completed, so that a grant of the same name with a trailing dot does not cover it.
	relative bool
}

func (s *loginState) decideDial(req Request) Verdict {
	target := req.Target
	if target.Path != "" {
		return s.decideAddresses(destination{named: target}, []netip.Addr{{}}, netip.Addr{})
	}
	if ip, isIP := target.IP(); isIP {
		d := destination{named: address.Address{Port: target.Port}, ref: s.RefOf(target)}
		return s.decideAddresses(d, []netip.Addr{ip}, req.Dialled)
	}
	if len(req.Resolved) == 0 {
		return s.decideUnresolved(target)
	}
	return s.decideAddresses(s.resolvedDestination(target, req.LookedUp), req.Resolved, req.Dialled)
}

// resolvedDestination takes the Service from the name that was looked up, so that it stays the same while a stream lasts.
func (s *loginState) resolvedDestination(target address.Address, lookedUp string) destination {
	name, absolute := strings.CutSuffix(lookedUp, ".")
	d := destination{named: target, relative: lookedUp != "" && (!absolute || name != target.Host)}
	if absolute {
		d.ref = s.names.Parse(name, true)
	} else if lookedUp == "" { // the caller resolved the name by itself
		if ref := s.refOfName(target); !ref.Short || s.exists(ref) {
			d.ref = ref
		}
	}
	return d
}

// decideUnresolved judges a name before it is looked up. A name such as web.db may be a Service or a host outside the cluster. Unless
// the Service is known, both cases are judged, and looking up the Service's full name first shows which one it is.
func (s *loginState) decideUnresolved(target address.Address) Verdict {
	ref := s.refOfName(target)
	if !ref.IsValid() {
		return s.decideByName(destination{named: target})
	}
	exists := s.exists(ref)
	verdict := s.decideByName(destination{named: target, ref: ref, relative: target.Host != ref.Full[:len(ref.Full)-1]})
	verdict.Lookup = ref.Full
	if exists || !ref.Short {
		verdict.Service = ref.Service
	}
	if exists && verdict.Outcome == AllowedByName {
		return verdict
	}

	asHost := s.decideByName(destination{named: target})
	switch {
	case ref.Short && asHost.Outcome == AllowedByName && strings.HasSuffix(asHost.Lookup, "."):
		return asHost // the grant has a trailing dot, so it is not for a Service
	case !ref.Short || s.spellsOutService(verdict, ref):
	case asHost.Refused() && verdict.Refused():
	case !exists:
		verdict = eitherOf(asHost, verdict)
	case asHost.Outcome == RefusedByName:
		verdict = verdict.ShownAs(asHost)
	}
	if !exists && !asHost.Refused() && asHost.Lookup != ref.Full {
		verdict.Fallbacks = append(s.otherFullNames(target, ref), asHost.Lookup)
	}
	return verdict
}

// otherFullNames returns the further Services and pods that the search list could lead a name to, unless they are known not to exist.
// Looking them up by their full names lets their denials apply.
func (s *loginState) otherFullNames(target address.Address, ref service.Ref) (names []string) {
	for _, other := range s.names.OtherRefs(target.Host) {
		if ref.Short && (s.exists(other) || !s.Reads(other.Service.Namespace)) {
			names = append(names, other.Full)
		}
	}
	return names
}

// spellsOutService reports whether a verdict comes from a pattern that can only mean the Service, so that it need not wait for a lookup.
func (s *loginState) spellsOutService(verdict Verdict, ref service.Ref) bool {
	if verdict.Pattern == "" || verdict.ConditionErr != nil || verdict.redactedReason != "" {
		return false
	}
	pattern, err := ParsePattern(verdict.Pattern, anyAction)
	// A denial of *.dev.svc must wait, or it would refuse go.dev. Such a grant leads only to the Service's full name.
	grantsNamespace := verdict.Outcome == AllowedByName && s.names.NamespaceIn(pattern.name) == ref.Service.Namespace
	return err == nil && (grantsNamespace || s.namesExactly(pattern, ref))
}

// namesExactly reports whether a pattern that matches a spelling of ref is the name of just that Service or pod.
func (s *loginState) namesExactly(p Pattern, ref service.Ref) bool {
	return p.name != "" && p.oneHost() && (ref.Pod == "" || s.names.NamespaceIn(p.name) != "" && strings.HasPrefix(p.name, ref.Pod+"."))
}

// eitherOf returns the verdict on a name that is not known to be a Service.
func eitherOf(asHost, asService Verdict) Verdict {
	verdict := asHost
	verdict.Lookup = asService.Lookup
	if asHost.Refused() && !asService.Refused() {
		verdict.Outcome = RefusedByName
	}
	if (asHost.Outcome == AllowedByName) != (asService.Outcome == AllowedByName) {
		verdict.IfService = new(asService)
	}
	return verdict
}

// decideByName refuses a name that would be refused whatever it resolves to, so that a user cannot make the gateway look up
// names that they have no grant for.
func (s *loginState) decideByName(d destination) Verdict {
	s.ref, s.service = d.ref, d.ref.Service
	if verdict, denied := s.denied(dialing(d.named, netip.Addr{})); denied {
		return verdict
	}
	lookup, viaSearchList := d.named, d
	viaSearchList.relative = d.relative || !d.ref.IsValid()
	verdict := s.grantedWithinLimits(viaSearchList, netip.Addr{}, "")
	if !verdict.Allowed() && !d.ref.IsValid() {
		verdict = s.grantedWithinLimits(d, netip.Addr{}, "")
		lookup.Absolute = lookup.Absolute || verdict.Allowed()
	}
	if verdict.Allowed() {
		verdict.Outcome = AllowedByName
	} else {
		byAddress := func(p Pattern) bool { return p.prefix.IsValid() && p.hasPort(d.named.Port) }
		addressed := s.findGrant(Dial, d.named, match{covers: byAddress, everyAddress: true})
		if addressed.urgency() > max(conditionFalse, verdict.urgency()) {
			return addressed
		}
		if !addressed.Allowed() {
			return verdict
		}
		verdict.Outcome = RefusedByName
	}
	if denial, denied := s.deniedAsSpelling(d); denied {
		return denial
	}
	verdict.Lookup = lookup.LookupName()
	return verdict
}

// decideAddresses judges a destination by its name and by each of its addresses.
func (s *loginState) decideAddresses(d destination, ips []netip.Addr, dialled netip.Addr) Verdict {
	// One denied address denies the name, because the others are likely the same machine.
	for _, ip := range ips {
		if verdict, denied := s.denied(dialing(d.named, ip.Unmap().WithZone(""))); denied {
			verdict.Service = d.ref.Service
			return verdict
		}
	}
	candidates := ips
	if dialled.IsValid() {
		candidates = []netip.Addr{dialled}
	}
	var result Verdict
	for _, ip := range candidates {
		ip = ip.Unmap().WithZone("")
		s.ref, s.service = d.ref, d.ref.Service
		if owner := s.serviceAt(ip); owner != nil { // the name may be an ExternalName, or an alias outside the cluster
			s.service = owner.Name
		}
		verdict := s.grantedWithinLimits(d, ip, s.guard(ip, d.named.Port))
		verdict.Service = s.service
		if !result.Allowed() && (verdict.Allowed() || result.Reason == "") {
			result = verdict
		}
		if verdict.Allowed() && ip.IsValid() {
			result.Addresses = append(result.Addresses, ip)
		}
	}
	// These denials come last, so that only a user with a grant learns which Service an address belongs to.
	if result.Allowed() {
		if denial, denied := s.deniedAsService(d, candidates); denied {
			denial.Service = result.Service
			return denial
		}
	}
	return result
}

// dialing matches the patterns that cover a target by its name or by ip. Either may be missing.
func dialing(target address.Address, ip netip.Addr) match {
	return match{target: target, ips: []netip.Addr{ip}, covers: func(p Pattern) bool { return p.coversDial(target, ip) }}
}

// A reach says which grants may be used for a destination.
type reach uint8

const (
	allGrants reach = iota
	noWildcardsOrRanges
	onlyExactHosts // which also excludes selectors
)

// grantedWithinLimits looks for a grant, and leaves out the broad ones where they are unsafe. guard is the result of s.guard.
func (s *loginState) grantedWithinLimits(d destination, ip netip.Addr, guard string) Verdict {
	limit, unreadable := allGrants, ""
	if guard != "" {
		limit = onlyExactHosts
	} else if unreadable = s.unreadableDenial(); unreadable != "" && d.named.Path == "" {
		limit = noWildcardsOrRanges
	}
	verdict := s.grantedToDial(d, ip, limit)
	if verdict.Allowed() || limit == allGrants {
		return verdict
	}
	switch broad := s.grantedToDial(d, ip, allGrants); {
	case !broad.Allowed():
		return verdict
	case limit == onlyExactHosts:
		return refuse(broad.ConfigMap, broad.Pattern,
			"%s is %s, which only a grant of that exact host reaches, and %q is not one", ip, guard, broad.Pattern)
	default:
		return refuse(broad.ConfigMap, broad.Pattern, "%q grants nothing while %s", broad.Pattern, unreadable)
	}
}

// grantedToDial tries the target as it was typed, then the other spellings of its Service, and then the selectors.
func (s *loginState) grantedToDial(d destination, ip netip.Addr, limit reach) Verdict {
	usable := func(p Pattern) bool { return (limit == allGrants || p.oneHost()) && (!p.absolute || !d.relative) }
	verdict := s.findGrant(Dial, s.asked, dialing(d.named, ip).and(usable))
	if !verdict.Allowed() && d.ref.IsValid() {
		// A condition that refuses the typed spelling is final, or another spelling would bypass it. A range that the name resolves into
		// does not count, because it was not known to match when the name was looked up.
		byName := verdict
		if verdict.ConditionErr != nil && d.named.Host != "" {
			byName = s.findGrant(Dial, s.asked, dialing(d.named, netip.Addr{}).and(usable))
		}
		verdict = s.grantedAsService(d, ip, limit, verdict, byName.ConditionErr == nil)
	}
	return s.withReason(verdict, Dial)
}

// guard says why wildcards and ranges do not cover an address, or returns "".
func (s *loginState) guard(ip netip.Addr, port uint16) string {
	switch {
	case ip.IsLoopback():
		return "a loopback address"
	case ip.IsLinkLocalUnicast() || ip.IsLinkLocalMulticast():
		return "a link-local address"
	case ip.IsUnspecified():
		return "the unspecified address"
	case slices.Contains(s.Own, ip) || slices.Contains(s.Replicas, ip):
		return "the gateway's own address"
	}
	return s.Service.guard(ip, port)
}
