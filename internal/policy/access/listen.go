package access

import (
	"net/netip"
	"slices"

	"github.com/postern-dev/postern/internal/policy/address"
)

func (s *loginState) decideListen(target address.Address) Verdict {
	ip, _ := target.IP()
	interfaces := []netip.Addr{ip}
	if target.Host == "" { // a listener on all interfaces must not be denied on any of them
		interfaces = append(interfaces, netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback())
		interfaces = append(interfaces, s.Own...)
	}
	if verdict, denied := s.denied(listening(target, interfaces...)); denied {
		return verdict
	}
	verdict := s.granted(Listen, target, listening(target, ip))
	switch {
	case !verdict.Allowed():
	case s.RulePorts[target.Port] || s.RuleSockets[target.Path]:
		return refuse("", "", "one of the gateway's rules listens there")
	case s.PeerPorts[target.Port]:
		return refuse("", "", "the gateway keeps that port for an import (see --import-ports)")
	case s.ImportPorts[target.Port]:
		exact := s.granted(Listen, target, listening(target, ip).and(func(p Pattern) bool { return p.low == p.high }))
		if !exact.Allowed() {
			return refuse(verdict.ConfigMap, verdict.Pattern,
				"an import leads to that port, so it takes a grant of exactly that port, and %q is not one", verdict.Pattern)
		}
		return exact
	}
	return verdict
}

// listening matches the patterns that cover a port on any of the interfaces.
func listening(target address.Address, interfaces ...netip.Addr) match {
	return match{target: target, ips: interfaces, covers: func(p Pattern) bool {
		return slices.ContainsFunc(interfaces, func(ip netip.Addr) bool { return p.coversListen(target, ip) })
	}}
}
