package access

import (
	"net/netip"
	"slices"

	"github.com/postern-dev/postern/internal/policy/address"
)

// A patternIndex narrows the search in a long list of patterns to those that could
// cover a target. It holds positions in that list, in rising order. The nil index
// stands for a short list, which is searched whole.
type patternIndex map[bucket][]int

// A bucket holds the patterns for one name, address or socket, and one port.
// A zero field is for patterns that cover several.
type bucket struct {
	name string // or the path of a socket
	ip   netip.Addr
	port uint16
}

func indexPatterns(patterns []Pattern) patternIndex {
	const shortList = 16
	if len(patterns) <= shortList {
		return nil
	}
	x := patternIndex{}
	for i, p := range patterns {
		b := bucket{name: p.path, port: p.OnlyPort()}
		switch {
		case !p.oneHost() || p.name == "localhost" || p.prefix.Addr().IsUnspecified(): // for listening, those two stand for several
		case p.name != "":
			b.name = p.name
		default:
			b.ip = p.prefix.Addr()
		}
		x[b] = append(x[b], i)
	}
	return x
}

// A match picks patterns. covers may hold only for patterns that cover the target by its
// name or by one of the addresses.
type match struct {
	target address.Address
	ips    []netip.Addr
	covers func(Pattern) bool
	// everyAddress removes that requirement, at the cost of searching the whole list.
	everyAddress bool
	// picks, if set, makes it a match for the items of services instead of the patterns.
	picks func(*ServiceGrant) bool
}

// first returns the position of the first pattern that matches, or -1.
func (x patternIndex) first(patterns []Pattern, m match) int {
	if x == nil || m.everyAddress {
		return slices.IndexFunc(patterns, m.covers)
	}
	found := -1
	search := func(b bucket) {
		for _, b.port = range []uint16{m.target.Port, 0} {
			for _, i := range x[b] {
				if i >= len(patterns) || found >= 0 && i > found { // an entry may have lost its grants
					break
				}
				if m.covers(patterns[i]) {
					found = i
				}
			}
		}
	}
	search(bucket{})
	search(bucket{name: m.target.Host + m.target.Path})
	for _, ip := range m.ips {
		search(bucket{ip: ip})
	}
	return found
}

// and returns a match for the patterns that also meet a further test.
func (m match) and(also func(Pattern) bool) match {
	covers := m.covers
	m.covers = func(p Pattern) bool { return also(p) && covers(p) }
	return m
}
