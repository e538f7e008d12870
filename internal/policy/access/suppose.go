package access

// This file is for the commands, which ask about access without a connection.

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/condition"
	"github.com/postern-dev/postern/internal/policy/service"
)

// Holder returns the login of someone who has the line's key or, from a CA, a
// certificate that is valid, may forward, and names the user and the principals.
// With no source, it passes any from= option.
func (k *Key) Holder(user string, source netip.Addr, principals ...string) Login {
	login := Login{User: user, Fingerprint: k.Fingerprint, Source: source.Unmap(), Pinned: k.Pinned, anySource: !source.IsValid()}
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
	s.asked, s.ref = req.Target, t.RefOf(req.Target)
	collect := func(into *[]string, patterns []Pattern) {
		for _, p := range patterns {
			if p.prefix.IsValid() && p.hasPort(req.Target.Port) && !slices.Contains(*into, p.Text) {
				*into = append(*into, p.Text)
			}
		}
	}
	for line, entry := range s.grantingEntries {
		if _, err := s.holds(line, entry, Dial, req.Target); err == nil && s.mayUse(line, entry) {
			collect(&grants, entry.Dial)
		}
	}
	for _, entry := range s.restrictions {
		collect(&denies, entry.Deny)
	}
	return grants, denies
}

// mayUse reports whether only its condition could keep a line from dialling by an entry.
func (s *loginState) mayUse(line admittingLine, entry *Entry) bool {
	return s.obstacle(line, entry, Dial) == "" && (entry.Approval == nil || s.approvalFor(entry) != nil)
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

// HostName returns the pattern's host name, which may contain *. It is empty for an address, a range, a socket or every host.
func (p Pattern) HostName() string { return p.name }

// IsAddress reports whether the pattern's host is an address or a range.
func (p Pattern) IsAddress() bool { return p.prefix.IsValid() }

// SharesPort reports whether two patterns have a port in common.
func (p Pattern) SharesPort(other Pattern) bool { return p.low <= other.high && other.low <= p.high }

// WithoutGrants returns a copy of the entry that only restricts.
func (e *Entry) WithoutGrants() *Entry {
	voided := *e
	voided.void()
	voided.buildIndexes()
	return &voided
}

// Terms are the grants and the denials of a login that could decide a dial if the table knew more Services.
type Terms struct {
	Grants    []Pattern
	Selectors []*ServiceGrant
	Denials   []Pattern
}

// TermsOf returns no Terms if the login is refused or the target is denied, because no Service can change that.
func (t *Table) TermsOf(req Request, now time.Time) (terms Terms) {
	s, login := t.loginStateOf(req.Login, now)
	if !login.Allowed() {
		return terms
	}
	ref := t.RefOf(req.Target)
	d := destination{named: req.Target, ref: ref}
	ip, isIP := req.Target.IP()
	if isIP {
		d.named.Host = ""
	}
	_, denied := s.denied(dialing(d.named, ip))
	if _, deniedAsSpelling := s.deniedAsSpelling(d); denied || deniedAsSpelling {
		return terms
	}
	s.asked, s.ref, s.service = req.Target, ref, ref.Service
	for line, entry := range s.grantingEntries {
		if !s.mayUse(line, entry) {
			continue
		}
		if ref.IsValid() { // otherwise it is unknown which Service the condition would see
			spelt := address.Address{Host: t.names.Usual(t.names.Ref(ref.Service, "")), Port: req.Target.Port}
			if _, err := s.holds(line, entry, Dial, spelt); errors.Is(err, condition.ErrFalse) {
				continue
			}
		}
		for _, p := range entry.Dial {
			if p.hasPort(req.Target.Port) {
				terms.Grants = append(terms.Grants, p)
			}
		}
		terms.Selectors = append(terms.Selectors, entry.Services...)
	}
	for _, entry := range s.restrictions {
		terms.Denials = append(terms.Denials, entry.Deny...)
	}
	return terms
}

// CoversService reports whether a pattern covers a port of a Service, by a spelling or by an address.
func (t *Table) CoversService(p Pattern, name service.Name, port uint16) bool {
	ref := t.names.Ref(name, "")
	byAddress := func(ip netip.Addr) bool { return p.coversDial(address.Address{Port: port}, ip) }
	return (&loginState{Table: t}).anyCovers([]Pattern{p}, ref, port) || slices.ContainsFunc(t.Resolve(ref), byAddress)
}

// Opens reports whether a selector opens a port of a Service.
func (t *Table) Opens(g *ServiceGrant, svc *service.Service, number uint16) bool {
	port, found := t.portOf(svc, number)
	return found && g.Picks(svc) && t.selectable(svc) && (g.coversPort(port) || g.coversPort(service.Port{Number: number}))
}

// CoversAnySpelling is Pattern.Covers for dialling, with the spellings of a Service taken as one.
func (t *Table) CoversAnySpelling(p, granted Pattern) bool {
	return slices.ContainsFunc(t.respell(granted, p), func(spelt Pattern) bool { return p.Covers(spelt, Dial) })
}

// OverlapsAnySpelling is Pattern.Overlaps for dialling, with the spellings of a Service taken as one.
func (t *Table) OverlapsAnySpelling(a, b Pattern) bool {
	return slices.ContainsFunc(t.respell(a, b), func(spelt Pattern) bool { return spelt.Overlaps(b, Dial) }) ||
		slices.ContainsFunc(t.respell(b, a), func(spelt Pattern) bool { return spelt.Overlaps(a, Dial) })
}

// respell returns p and its other spellings, for a comparison with other. A short name such as example.com has other spellings only if
// its Service is known, or if other can mean nothing else.
func (t *Table) respell(p, other Pattern) []Pattern {
	all := []Pattern{p}
	add := func(name string) {
		if !other.absolute || strings.HasSuffix(name, ".svc."+t.scope.Domain) {
			all = append(all, Pattern{name: name, low: p.low, high: p.high})
		}
	}
	if strings.Contains(p.name, "*") {
		stem := strings.TrimSuffix(p.name, "."+t.scope.Domain)
		if strings.HasSuffix(stem, ".svc") && slices.Contains(t.scope.Search, t.scope.Domain) && (!p.absolute || stem != p.name) {
			add(stem)
			add(stem + "." + t.scope.Domain)
		}
		return all
	}
	ref := t.refOfName(address.Address{Host: p.name, Absolute: p.absolute})
	meansOnlyService := t.names.NamespaceIn(other.name) == ref.Service.Namespace || other.name != "" && other.oneHost() && ref.Pod == ""
	if ref.IsValid() && (!ref.Short || t.exists(ref) || meansOnlyService) {
		for host := range t.Spellings(ref) {
			add(host)
		}
	}
	return all
}
