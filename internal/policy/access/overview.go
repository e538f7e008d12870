package access

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

// An Overview is what a login may do, for the person who logged in.
type Overview struct {
	// Until is when the login itself ends, or zero.
	Until  time.Time
	Grants []Grant
	// Services are the ports of known Services that the selectors and the wildcards open now. MoreServices means that the list is cut short.
	Services     []Grant
	MoreServices bool
	// Offers are the patterns and the ports of known Services that may be asked for.
	Offers []Grant
	Denied []string
}

// A Grant is one pattern that holds for a login.
type Grant struct {
	Action      Action
	Pattern     Pattern
	Expires     time.Time // zero for never
	Conditional bool
	// Terms are set in an offer. Approval is set in a grant that an approval has made, and is its ID.
	Terms    *ApprovalTerms
	Approval string
}

// Overview lists the grants in force. Those that name one address and would be
// refused are left out.
func (t *Table) Overview(login Login, now time.Time) Overview {
	var o Overview
	s, verdict := t.loginStateOf(login, now)
	if !verdict.Allowed() {
		return o
	}
	o.Until = verdict.Until
	listed := map[Grant]bool{}
	var entries []*Entry
	for line, entry := range s.grantingEntries {
		if entry.inactiveReason(now) != "" || line.noForwarding || login.cert != nil && !login.cert.mayForward {
			continue
		}
		entries = append(entries, entry)
		for _, action := range []Action{Dial, Listen} {
			for _, pattern := range entry.Grants(action) {
				grant := Grant{
					Action: action, Pattern: pattern, Expires: earlier(line.until, entry.Expires), Conditional: entry.When != nil, Terms: entry.Approval,
				}
				if !listed[grant] && !s.refuses(grant) {
					o.add(&o.Grants, grant)
				}
				listed[grant] = true
			}
		}
	}
	o.Grants = append(o.Grants, s.approvedTargets()...)
	var services []Grant
	services, o.MoreServices = s.openServices(entries)
	for _, grant := range services {
		o.add(&o.Services, grant)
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

// add puts a grant into a list, or among the offers if it is one.
func (o *Overview) add(list *[]Grant, grant Grant) {
	if grant.Terms != nil {
		list = &o.Offers
	}
	*list = append(*list, grant)
}

// approvedTargets returns a grant for each approval that the login can use.
func (s *loginState) approvedTargets() (grants []Grant) {
	for _, item := range s.requestsByUser.get(s.login.User) {
		r := item.value
		if r.State != Approved {
			continue
		}
		verdict := s.decide(Request{Login: s.login, Action: Dial, Target: r.target})
		if verdict.Outcome == RefusedByName && verdict.IfService != nil {
			verdict = *verdict.IfService
		}
		// A name that an entry covers only by its addresses has no verdict before it is resolved.
		unresolved := verdict.Outcome == RefusedByName && verdict.Offer == nil && r.ClosedAt(s.now) == nil
		if pattern, err := ParsePattern(r.Target, Dial); err == nil && (verdict.Approval == r.ID || unresolved) {
			expires := earlier(verdict.Until, r.Deadline())
			grants = append(grants, Grant{Action: Dial, Pattern: pattern, Expires: expires, Conditional: verdict.Condition != "", Approval: r.ID})
		}
	}
	return grants
}

// refuses reports whether a grant or an offer of one address is of no use. An offer is of no use while the user has its target.
func (s *loginState) refuses(grant Grant) bool {
	target, exact := grant.Pattern.Exact()
	if !exact || grant.Action == Dial && grant.Pattern.everyHost() {
		return false
	}
	if grant.Action == Listen {
		target, _ = target.ForListening()
	}
	verdict := s.decide(Request{Login: s.login, Action: grant.Action, Target: target})
	if grant.Terms != nil {
		return verdict.Offer == nil
	}
	return verdict.Refused() && verdict.ConditionErr == nil
}

// openServices decides the ports of the Services that the entries' selectors and wildcards match. Its work is bounded, because any user
// can ask for it.
func (s *loginState) openServices(entries []*Entry) (open []Grant, more bool) {
	const maxGrants, maxDecided, maxListed = 100, 2000, 1000
	var selectors []*ServiceGrant
	var wildcards []Pattern
	for _, entry := range entries {
		selectors = append(selectors, entry.Services...)
		for _, p := range entry.Dial {
			if p.everyHost() || p.name != "" && !p.oneHost() {
				wildcards = append(wildcards, p)
			}
		}
	}
	if len(selectors)+len(wildcards) == 0 {
		return nil, false
	}
	services := s.Services()
	more = len(services) > 0 && max(len(selectors), len(wildcards)) > maxGrants
	selectors, wildcards = selectors[:min(len(selectors), maxGrants)], wildcards[:min(len(wildcards), maxGrants)]
	decided := 0
	for _, svc := range services {
		ref := s.names.Ref(svc.Name, "")
		picked := slices.ContainsFunc(selectors, func(g *ServiceGrant) bool { return g.Picks(svc) })
		for _, port := range s.ClientPorts(svc) {
			if !picked && !s.anyCovers(wildcards, ref, port.Number) {
				continue
			}
			if decided == maxDecided || len(open) == maxListed {
				return open, true
			}
			decided++
			target := address.Address{Host: s.names.Usual(ref), Port: port.Number}
			verdict := s.decide(Request{Login: s.login, Action: Dial, Target: target, Resolved: s.Resolve(ref), LookedUp: ref.Full})
			grant := Grant{
				Action: Dial, Pattern: Pattern{Text: target.String(), name: target.Host, low: target.Port, high: target.Port},
				Expires: verdict.Until, Conditional: verdict.Condition != "", Approval: verdict.Approval,
			}
			if verdict.Offer != nil {
				grant.Terms, grant.Expires = verdict.Offer.Approval, verdict.Offer.Expires
			}
			if verdict.Allowed() || verdict.Outcome == AllowedByName || verdict.Offer != nil {
				open = append(open, grant)
			}
		}
	}
	return open, more
}

func (s *loginState) anyCovers(patterns []Pattern, ref service.Ref, port uint16) bool {
	for host := range s.Spellings(ref) {
		if slices.ContainsFunc(patterns, func(p Pattern) bool { return p.coversDial(address.Address{Host: host, Port: port}, netip.Addr{}) }) {
			return true
		}
	}
	return false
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

// GroupsOf returns the groups whose grants a login has.
func (t *Table) GroupsOf(login Login, now time.Time) []string {
	s, _ := t.loginStateOf(login, now)
	return groupsOfLines(s.lines)
}

func groupsOfLines(lines []admittingLine) (groups []string) {
	for _, line := range lines {
		groups = append(groups, line.Groups...)
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}
