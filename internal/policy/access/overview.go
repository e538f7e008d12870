package access

import (
	"math/rand/v2"
	"slices"
	"time"
)

// An Overview is what a login may do, for the person who logged in.
type Overview struct {
	Grants []Grant
	Denied []string
}

// A Grant is one pattern that holds for a login.
type Grant struct {
	Action      Action
	Pattern     Pattern
	Expires     time.Time // zero for never
	Conditional bool
}

// Overview lists the grants in force. Those that name one address and would be
// refused are left out.
func (t *Table) Overview(login Login, now time.Time) Overview {
	var o Overview
	s, verdict := t.loginStateOf(login, now)
	if !verdict.Allowed() {
		return o
	}
	listed := map[Grant]bool{}
	for line, entry := range s.grantingEntries {
		if entry.inactiveReason(now) != "" || line.noForwarding || login.cert != nil && !login.cert.mayForward {
			continue
		}
		for _, action := range []Action{Dial, Listen} {
			for _, pattern := range entry.Grants(action) {
				grant := Grant{action, pattern, earlier(line.until, entry.Expires), entry.When != nil}
				if !listed[grant] && !s.refuses(grant) {
					o.Grants = append(o.Grants, grant)
				}
				listed[grant] = true
			}
		}
	}
	for _, entry := range s.restrictions {
		for _, pattern := range entry.Deny {
			o.Denied = append(o.Denied, pattern.Text)
		}
	}
	slices.Sort(o.Denied)
	o.Denied = slices.Compact(o.Denied)
	return o
}

func (s *loginState) refuses(grant Grant) bool {
	target, exact := grant.Pattern.Exact()
	if !exact || grant.Action == Dial && grant.Pattern.everyHost() {
		return false
	}
	if grant.Action == Listen {
		target, _ = target.ForListening()
	}
	verdict := s.decide(Request{Login: s.login, Action: grant.Action, Target: target})
	return verdict.Refused() && verdict.ConditionErr == nil
}

// ListenPorts proposes ports for a client that leaves the choice to the
// gateway: from each grant, a run that starts at random, above the privileged
// ports where it can. Each must still be decided, so their number is bounded.
func (o Overview) ListenPorts() []uint16 {
	const perGrant, total, firstUnprivileged = 256, 4096, 1024
	var ports []uint16
	for _, grant := range o.Grants {
		low, high := int(grant.Pattern.low), int(grant.Pattern.high)
		if grant.Action != Listen || low == 0 || len(ports) >= total {
			continue
		}
		if high >= firstUnprivileged {
			low = max(low, firstUnprivileged)
		}
		count := high - low + 1
		start := rand.IntN(count) //nolint:gosec // it only spreads the ports, which are no secret
		for i := range min(count, perGrant) {
			ports = append(ports, uint16(low+(start+i)%count))
		}
	}
	return ports[:min(len(ports), total)]
}
