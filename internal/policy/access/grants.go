package access

import (
	"fmt"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
)

// denied returns the refusal of the first deny that matches.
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
// If there is none, the refusal describes the first entry that matched. Conditions see target as the spelling.
func (s *loginState) granted(action Action, target address.Address, m match) Verdict {
	return s.withReason(s.findGrant(action, target, m), action)
}

// withReason completes the zero Verdict, which means that no entry matched.
func (s *loginState) withReason(verdict Verdict, action Action) Verdict {
	if !verdict.Allowed() && verdict.Reason == "" {
		verdict.Reason = "no grant allows " + s.login.User + " to " + string(action) + " there"
	}
	return verdict
}

// findGrant is like granted, but returns the zero Verdict if no entry matches.
func (s *loginState) findGrant(action Action, target address.Address, m match) Verdict {
	var nearMiss Verdict
	for line, entry := range s.grantingEntries {
		if s.supposed != nil && entry != s.supposed {
			continue
		}
		pattern := entry.firstGrant(action, m)
		if pattern == "" {
			continue
		}
		var approval *heldRequest
		if entry.Approval != nil && s.supposed == nil {
			if approval = s.approvalFor(entry); approval == nil {
				s.noteOffer(entry)
				continue
			}
		}
		obstacle := s.obstacle(line, entry, action)
		verdict := Verdict{Reason: obstacle, ConfigMap: entry.ConfigMap, Subject: entry.Subject, Pattern: pattern, Condition: entry.Condition()}
		if obstacle == "" {
			verdict.Recheck, verdict.ConditionErr = s.holds(line, entry, action, target)
			if verdict.ConditionErr == nil {
				verdict.Outcome, verdict.Until = Allowed, earlier(line.until, entry.Expires)
				verdict.Recheck = earlier(verdict.Recheck, line.lapses)
				verdict.ReadsClock = entry.When != nil && entry.When.ReadsClock
				if approval != nil {
					verdict.Approval, verdict.Until = approval.ID, earlier(verdict.Until, approval.Deadline())
				}
				return verdict
			}
			verdict.Reason = fmt.Sprintf("the condition in %s %v", entry.ConfigMap, verdict.ConditionErr)
		}
		if verdict.urgency() > nearMiss.urgency() {
			nearMiss = verdict
		}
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
func (s *loginState) obstacle(line admittingLine, entry *Entry, action Action) string {
	if option, ok := line.permits(action, s.asked); !ok {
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
