package access

// This file is for the commands, which ask about access without a connection.

import (
	"net/netip"
	"slices"
	"time"
)

// Holder returns the login of someone who has the line's key or, from a CA, a
// certificate that is valid, may forward, and names the user and the principals.
// With no source, it passes any from= option.
func (k *Key) Holder(user string, source netip.Addr, principals ...string) Login {
	login := Login{User: user, Fingerprint: k.Fingerprint, Source: source.Unmap(), anySource: !source.IsValid()}
	if k.Authority {
		login.Fingerprint = "a certificate of " + k.Fingerprint
		login.cert = &certificate{authority: k.Fingerprint, principals: append([]string{user}, principals...), mayForward: true}
	}
	return login
}

// Principals returns those of the line's principals= option. A certificate needs one of them.
func (k *Key) Principals() []string { return k.principals }

// LimitsSource reports whether the line has a from= option.
func (k *Key) LimitsSource() bool { return k.from != nil }

// ByAddress returns the patterns on which an unresolved dial depends.
func (t *Table) ByAddress(req Request, now time.Time) (grants, denies []string) {
	s, _ := t.loginStateOf(req.Login, now)
	if s.Table == nil {
		return nil, nil
	}
	s.asked = req.Target
	collect := func(into *[]string, patterns []Pattern) {
		for _, p := range patterns {
			if p.prefix.IsValid() && p.hasPort(req.Target.Port) && !slices.Contains(*into, p.Text) {
				*into = append(*into, p.Text)
			}
		}
	}
	for line, entry := range s.grantingEntries {
		if _, err := s.holds(line, entry, Dial, req.Target); err == nil && s.obstacle(line, entry, Dial) == "" {
			collect(&grants, entry.Dial)
		}
	}
	for _, entry := range s.restrictions {
		collect(&denies, entry.Deny)
	}
	return grants, denies
}

// Covers reports whether all that another pattern for the same action names is in p.
func (p Pattern) Covers(other Pattern, action Action) bool {
	anyInterface := action == Listen && p.prefix.IsSingleIP() && p.prefix.Addr().IsUnspecified()
	switch {
	case p.path != "" || other.path != "":
		return p.path == other.path
	case other.low < p.low || p.high < other.high:
		return false
	case p.everyHost() || anyInterface:
		return true
	case p.prefix.IsValid():
		return other.prefix.IsValid() && p.prefix.Bits() <= other.prefix.Bits() && p.prefix.Contains(other.prefix.Addr())
	}
	return other.name != "" && glob(p.name, other.name)
}

// Overlaps reports whether two patterns share a port, and the hosts of one are among
// the other's.
func (p Pattern) Overlaps(other Pattern, action Action) bool {
	if p.high < other.low || other.high < p.low {
		return false
	}
	p.low, p.high = other.low, other.high
	return p.Covers(other, action) || other.Covers(p, action)
}

// OnlyPort returns the port of a pattern that has just one, or 0.
func (p Pattern) OnlyPort() uint16 {
	if p.low != p.high {
		return 0
	}
	return p.low
}

// OnLoopback reports whether a pattern for listening cannot be reached from other machines.
func (p Pattern) OnLoopback() bool { return p.name == "localhost" || p.prefix.Addr().IsLoopback() }
