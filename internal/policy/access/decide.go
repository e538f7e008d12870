package access

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
)

// Decide answers a request. Every admission, and every later check of one, goes through it.
func (t *Table) Decide(req Request, now time.Time) Verdict {
	s, verdict := t.loginStateOf(req.Login, now)
	if !verdict.Allowed() || req.Action == LogIn {
		return verdict
	}
	return s.decide(req)
}

// A loginState is everything that the table says about one login at one time.
type loginState struct {
	*Table
	now          time.Time
	login        Login
	lines        []admittingLine
	parties      []Party // the user, the key and the groups of the login
	restrictions []*Entry
	// viaSearchList means that the target's addresses may be those of a longer name,
	// which a grant of an absolute name does not cover.
	viaSearchList bool
}

type admittingLine struct {
	*Key
	until time.Time
}

func (t *Table) loginStateOf(login Login, now time.Time) (loginState, Verdict) {
	lines, authority := t.keys.get(keyID{login.User, login.Fingerprint, false}), ""
	if login.cert != nil {
		authority = login.cert.authority
		lines = slices.Concat(t.keys.get(keyID{login.User, authority, true}), t.keys.get(keyID{AnyUser, authority, true}))
	}
	if len(lines) == 0 {
		return loginState{}, Verdict{Outcome: UnknownKey, Reason: "the key is not authorized for " + login.User}
	}

	s := t.newLoginState(login, authority, now)
	var verdict Verdict
	for _, line := range lines {
		until, err := line.value.admits(login, now)
		if err == nil {
			s.lines = append(s.lines, admittingLine{line.value, until})
		} else if verdict.Reason == "" {
			verdict = refuse(line.configMap, "", "%v", err)
		}
	}
	if lockedOut, ok := s.lockedOut(login.Fingerprint, authority); ok {
		verdict = lockedOut
	} else if len(s.lines) > 0 {
		verdict = Verdict{Outcome: Allowed, ConfigMap: s.lines[0].ConfigMap, Until: s.lines[0].until}
	}
	return s, verdict
}

// newLoginState collects the restrictions that apply to a login, whichever line admits it.
func (t *Table) newLoginState(login Login, authority string, now time.Time) loginState {
	s := loginState{Table: t, now: now, login: login}
	s.restrict(Subject{Name: login.User})
	for _, party := range []Party{{User: login.User}, {Key: login.Fingerprint}, {Key: authority}} {
		s.parties = append(s.parties, party)
		for _, group := range t.groupsOf.get(party) {
			s.parties = append(s.parties, Party{Group: group.value})
			s.restrict(Subject{Name: group.value, Group: true})
		}
	}
	return s
}

func (s *loginState) restrict(subject Subject) {
	for _, entry := range s.entries.get(subject) {
		if entry.value.Restricts() {
			s.restrictions = append(s.restrictions, entry.value)
		}
	}
}

// lockedOut returns the lock or the revocation that refuses the login, whichever line admits it.
func (s *loginState) lockedOut(fingerprints ...string) (Verdict, bool) {
	for _, fingerprint := range fingerprints {
		if by := s.revoked.get(fingerprint); by != nil {
			return refuse(by[0].configMap, "", "the key %s is revoked by %s", fingerprint, by[0].configMap), true
		}
	}
	const unreadable = "%s is locked, because a restriction in %s cannot be read"
	for _, party := range s.parties {
		if by := s.locked.get(party); by != nil {
			return refuse(by[0].configMap, "", unreadable, party, by[0].configMap), true
		}
	}
	for _, entry := range s.restrictions {
		if entry.Unreadable {
			return refuse(entry.ConfigMap, "", unreadable, entry.Subject, entry.ConfigMap), true
		}
		if entry.Locked {
			return refuse(entry.ConfigMap, "", "%s is locked by %s", entry.Subject, entry.ConfigMap), true
		}
	}
	return Verdict{}, false
}

func (s *loginState) decide(req Request) Verdict {
	ip, isIP := req.Target.IP()
	switch {
	case req.Action == Listen:
		return s.decideListen(req.Target, ip)
	case req.Action != Dial || req.Target.Host == "" && req.Target.Path == "":
		return refuse("", "", "the request names nothing to dial")
	case req.Target.Path != "":
		return s.decideDial(req.Target, req.Target, []netip.Addr{{}}, netip.Addr{})
	case isIP:
		// An address has no name, whatever a pattern with * would make of its text.
		return s.decideDial(req.Target, address.Address{Port: req.Target.Port}, []netip.Addr{ip}, req.Dialled)
	case len(req.Resolved) > 0:
		s.viaSearchList = req.LookedUp != "" && !strings.HasSuffix(req.LookedUp, ".")
		return s.decideDial(req.Target, req.Target, req.Resolved, req.Dialled)
	default:
		return s.decideByName(req.Target)
	}
}

// decideByName refuses a name that would be refused whatever it resolves to, so that a user cannot make the gateway look up
// names that they have no grant for.
func (s *loginState) decideByName(target address.Address) Verdict {
	byName := dialing(target, netip.Addr{})
	if verdict, denied := s.denied(byName); denied {
		return verdict
	}
	lookup := target
	verdict := s.granted(Dial, target, byName.and(func(p Pattern) bool { return !p.absolute }))
	if !verdict.Allowed() {
		verdict = s.granted(Dial, target, byName)
		lookup.Absolute = lookup.Absolute || verdict.Allowed()
	}
	verdict.Lookup = lookup.LookupName()
	if verdict.Allowed() {
		verdict.Outcome = AllowedByName
		return verdict
	}
	byAddress := func(p Pattern) bool { return p.prefix.IsValid() && p.hasPort(target.Port) }
	addressed := s.granted(Dial, target, match{covers: byAddress, everyAddress: true})
	if addressed.ConditionErr != nil && addressed.urgency() > verdict.urgency() {
		return addressed
	}
	if addressed.Allowed() {
		verdict.Outcome = RefusedByName
	}
	return verdict
}

// dialing matches the patterns that cover a target by its name or by ip. Either may be missing.
func dialing(target address.Address, ip netip.Addr) match {
	return match{target: target, ips: []netip.Addr{ip}, covers: func(p Pattern) bool { return p.coversDial(target, ip) }}
}

// listening matches the patterns that cover a port on any of the interfaces.
func listening(target address.Address, interfaces ...netip.Addr) match {
	return match{target: target, ips: interfaces, covers: func(p Pattern) bool {
		return slices.ContainsFunc(interfaces, func(ip netip.Addr) bool { return p.coversListen(target, ip) })
	}}
}

func (m match) and(also func(Pattern) bool) match {
	covers := m.covers
	m.covers = func(p Pattern) bool { return also(p) && covers(p) }
	return m
}

// decideDial judges a target by name (named has no Host if there is none) and
// by each of its addresses.
func (s *loginState) decideDial(target, named address.Address, ips []netip.Addr, dialled netip.Addr) Verdict {
	// One denied address denies the name: the others are likely the same machine.
	for _, ip := range ips {
		if verdict, denied := s.denied(dialing(named, ip.Unmap().WithZone(""))); denied {
			return verdict
		}
	}
	if dialled.IsValid() {
		ips = []netip.Addr{dialled}
	}
	var result Verdict
	for _, ip := range ips {
		ip = ip.Unmap().WithZone("")
		guard := s.guard(ip, target.Port)
		covering := dialing(named, ip).and(func(p Pattern) bool { return !p.absolute || !s.viaSearchList })
		verdict := s.granted(Dial, target, covering.and(func(p Pattern) bool { return guard == "" || p.oneHost() }))
		if !verdict.Allowed() && guard != "" {
			if wide := s.granted(Dial, target, covering); wide.Allowed() {
				verdict = refuse(wide.ConfigMap, wide.Pattern,
					"%s is %s, which only a grant of that exact host reaches, and %q is not one", ip, guard, wide.Pattern)
			}
		}
		if !result.Allowed() && (verdict.Allowed() || result.Reason == "") {
			result = verdict
		}
		if verdict.Allowed() && ip.IsValid() {
			result.Addresses = append(result.Addresses, ip)
		}
	}
	return result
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

func (s *loginState) decideListen(target address.Address, ip netip.Addr) Verdict {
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

func (s *loginState) denied(m match) (Verdict, bool) {
	for _, entry := range s.restrictions {
		if i := entry.denyIndex.first(entry.Deny, m); i >= 0 {
			pattern := entry.Deny[i].Text
			return refuse(entry.ConfigMap, pattern, "denied by %s (deny %q for %s)", entry.ConfigMap, pattern, entry.Subject), true
		}
	}
	return Verdict{}, false
}

// granted looks for one line and one entry that together allow the request.
// If there is none, the refusal describes the first entry that matched the target.
func (s *loginState) granted(action Action, target address.Address, m match) Verdict {
	var nearMiss Verdict
	for line, entry := range s.grantingEntries {
		i := entry.firstGrant(action, m)
		if i < 0 {
			continue
		}
		pattern := entry.Grants(action)[i].Text
		obstacle := s.obstacle(line, entry, action, target)
		verdict := Verdict{Reason: obstacle, ConfigMap: entry.ConfigMap, Subject: entry.Subject, Pattern: pattern, Condition: entry.Condition()}
		if obstacle == "" {
			verdict.Recheck, verdict.ConditionErr = s.holds(line, entry, action, target)
			if verdict.ConditionErr == nil {
				verdict.Outcome, verdict.Until = Allowed, earlier(line.until, entry.Expires)
				verdict.ReadsClock = entry.When != nil && entry.When.ReadsClock
				return verdict
			}
			verdict.Reason = fmt.Sprintf("the condition in %s %v", entry.ConfigMap, verdict.ConditionErr)
		}
		if nearMiss.Reason == "" || verdict.urgency() > nearMiss.urgency() {
			nearMiss = verdict
		}
	}
	if nearMiss.Reason == "" {
		nearMiss.Reason = "no grant allows " + s.login.User + " to " + string(action) + " there"
	}
	return nearMiss
}

// grantingEntries yields each admitting line with each entry that it brings.
func (s *loginState) grantingEntries(yield func(admittingLine, *Entry) bool) {
	for _, line := range s.lines {
		subjects := []Subject{{Name: s.login.User}}
		for _, group := range line.Groups {
			subjects = append(subjects, Subject{Name: group, Group: true})
		}
		for _, subject := range subjects {
			for _, entry := range s.entries.get(subject) {
				if !yield(line, entry.value) {
					return
				}
			}
		}
	}
}

// obstacle says what keeps a line from using an entry's grant, or "".
func (s *loginState) obstacle(line admittingLine, entry *Entry, action Action, target address.Address) string {
	if option, ok := line.permits(action, target); !ok {
		return fmt.Sprintf("the key's %s option in %s forbids it", option, line.ConfigMap)
	}
	if s.login.cert != nil && !s.login.cert.mayForward {
		return "the certificate lacks permit-port-forwarding"
	}
	return entry.inactiveReason(s.now)
}

// inactiveReason says why the entry's grants do not hold at a time, or "".
func (e *Entry) inactiveReason(now time.Time) string {
	switch {
	case now.Before(e.NotBefore):
		return fmt.Sprintf("the grant in %s starts at %s", e.ConfigMap, e.NotBefore.Format(time.RFC3339))
	case !e.Expires.IsZero() && !now.Before(e.Expires):
		return fmt.Sprintf("the grant in %s expired at %s", e.ConfigMap, e.Expires.Format(time.RFC3339))
	}
	return ""
}
