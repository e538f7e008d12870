package access

// This file is for the reader of the audit log, which has the text of patterns and options, but neither DNS nor the Services.

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

// A Coverage says whether a pattern covers a target, as far as their texts tell.
type Coverage uint8

// The coverages.
const (
	NotCovered Coverage = iota
	// CoveredIfResolved is for a range or an address, and a name that may resolve into it.
	CoveredIfResolved
	// CoveredIfService is for a name such as example.com, which the pattern covers only as a spelling of a Service.
	CoveredIfService
	// CoveredIfHeadless is for a grant of a Service, and the name of one of its pods.
	CoveredIfHeadless
	Covered
)

// ParseDenial reads a pattern of deny.
func ParseDenial(text string) (Pattern, error) { return ParsePattern(text, anyAction) }

// MayConcern reports whether the pattern could grant or deny a target, whatever the search list is.
func (p Pattern) MayConcern(target address.Address) bool {
	if target.Path != "" || !p.hasPort(target.Port) {
		return target.Path != "" && p.path == target.Path
	}
	label, _, _ := strings.Cut(p.name, ".")
	return p.name == "" || p.name == "localhost" || !p.oneHost() || slices.Contains(strings.Split(target.Host, "."), label)
}

// AsGrant judges the pattern as a grant of an action.
func (p Pattern) AsGrant(action Action, target address.Address, names service.Names) Coverage {
	named, ip := splitLiteral(target)
	if action == Listen {
		return coveredIf(p.coversListen(target, ip))
	}
	guarded := ip.IsLoopback() || ip.IsLinkLocalUnicast() || ip.IsLinkLocalMulticast() || ip.IsUnspecified()
	if guarded && !p.oneHost() {
		return NotCovered
	}
	if p.coversDial(named, ip) {
		return Covered
	}
	ref := names.Parse(named.Host, named.Absolute)
	coverage := p.coversSpelling(ref, named, ip, names)
	if coverage == NotCovered && ref.Pod != "" && !ref.Short &&
		p.coversSpelling(names.Ref(ref.Service, ""), named, ip, names) == Covered {
		return CoveredIfHeadless
	}
	return coverage
}

// AsDenial judges the pattern as a denial of an action.
func (p Pattern) AsDenial(action Action, target address.Address, names service.Names) Coverage {
	named, ip := splitLiteral(target)
	if action == Listen {
		loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
		return coveredIf(p.coversListen(target, ip) || target.Host == "" && p.coversListen(target, loopback))
	}
	if p.coversDial(named, ip) {
		return Covered
	}
	ref := names.Parse(named.Host, named.Absolute)
	coverage := p.coversSpelling(ref, named, ip, names.WithAllSpellings())
	if ref.Pod != "" {
		coverage = max(coverage, p.coversSpelling(names.Ref(ref.Service, ""), named, ip, names.WithAllSpellings()))
	}
	if coverage == Covered && ref.Short && (!p.oneHost() || ref.Pod != "") { // a denial of *.dev.svc does not refuse the host go.dev
		return CoveredIfService
	}
	return coverage
}

// splitLiteral returns the target without its Host if that is an address, and the address that it stands for without DNS.
func splitLiteral(target address.Address) (address.Address, netip.Addr) {
	ip, isIP := target.IP()
	if isIP {
		target.Host = ""
	} else if target.Host == "localhost" {
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return target, ip
}

func coveredIf(covered bool) Coverage {
	if covered {
		return Covered
	}
	return NotCovered
}

// coversSpelling judges a pattern that does not cover the target as it is written.
func (p Pattern) coversSpelling(ref service.Ref, named address.Address, ip netip.Addr, names service.Names) Coverage {
	switch {
	case named.Host == "" || ip.IsValid() || !p.hasPort(named.Port):
		return NotCovered
	case p.prefix.IsValid():
		return CoveredIfResolved
	case !ref.IsValid():
		return NotCovered
	}
	for host := range names.Spellings(ref) {
		if isFull := len(host) == len(ref.Full)-1; !glob(p.name, host) || p.absolute && !isFull {
			continue
		}
		if !ref.Short || p.oneHost() || names.NamespaceIn(p.name) == ref.Service.Namespace {
			return Covered
		}
		return CoveredIfService
	}
	return NotCovered
}

var keyOption = regexp.MustCompile(`(?:"(?:\\"|[^"])*"|[^,"])+`)

// KeyWithOptions returns a Key that has only the options, which are written as in authorized_keys.
func KeyWithOptions(text string) (*Key, error) {
	options, err := parseKeyOptions(keyOption.FindAllString(text, -1))
	return &Key{keyOptions: options}, err
}

// Forwards reports whether the line's options allow any forwarding.
func (k *Key) Forwards() bool { return !k.noForwarding }

// PermitsSomeSpelling reports whether the line's options let a client ask for a target, by any spelling of its Service.
func (k *Key) PermitsSomeSpelling(action Action, target address.Address, names service.Names) bool {
	hosts := []string{target.Host}
	if ref := names.Parse(target.Host, target.Absolute); ref.IsValid() && action == Dial {
		hosts = slices.AppendSeq(hosts, names.Spellings(ref))
	}
	return slices.ContainsFunc(hosts, func(host string) bool {
		target.Host = host
		_, permitted := k.permits(action, target)
		return permitted
	})
}
