package access

import (
	"fmt"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/policy/condition"
	"github.com/postern-dev/postern/internal/policy/service"
)

// An Entry is what one allows ConfigMap says about one subject.
type Entry struct {
	ConfigMap string
	Subject   Subject
	Line      int

	// Grants. They are empty in an invalid entry, and hold from NotBefore until
	// Expires, where those are set.
	Dial, Listen       []Pattern
	Services           []*ServiceGrant
	NotBefore, Expires time.Time
	When               *condition.Condition // narrows them further, if set
	Approval           *ApprovalTerms       // if set, they are only offers

	// Restrictions. They hold at all times, in an invalid entry too.
	Deny   []Pattern
	Locked bool
	// Unreadable marks a lock that replaces a restriction that could not be read.
	Unreadable bool

	dataKey                           string // the data key that Line refers to
	dialIndex, listenIndex, denyIndex patternIndex
	deniesNames, deniesAddresses      bool
}

// buildIndexes must be called once the entry's patterns are complete.
func (e *Entry) buildIndexes() {
	e.dialIndex, e.listenIndex, e.denyIndex = indexPatterns(e.Dial), indexPatterns(e.Listen), indexPatterns(e.Deny)
	e.deniesNames = slices.ContainsFunc(e.Deny, func(p Pattern) bool { return p.name != "" })
	e.deniesAddresses = slices.ContainsFunc(e.Deny, func(p Pattern) bool { return p.prefix.IsValid() })
}

// firstGrant returns the text of the first grant that matches, or "".
func (e *Entry) firstGrant(action Action, m match) string {
	if m.picks != nil {
		if i := slices.IndexFunc(e.Services, m.picks); i >= 0 {
			return e.Services[i].text
		}
		return ""
	}
	patterns, index := e.Dial, e.dialIndex
	if action == Listen {
		patterns, index = e.Listen, e.listenIndex
	}
	if i := index.first(patterns, m); i >= 0 {
		return patterns[i].Text
	}
	return ""
}

// Grants returns the entry's patterns for an action.
func (e *Entry) Grants(action Action) []Pattern {
	if action == Listen {
		return e.Listen
	}
	return e.Dial
}

// Restricts reports whether the entry denies or locks.
func (e *Entry) Restricts() bool { return e.Locked || len(e.Deny) > 0 }

// Condition returns the text of When, or "".
func (e *Entry) Condition() string {
	if e.When == nil {
		return ""
	}
	return e.When.Text
}

// HasGrants reports whether the entry grants anything, at any time.
func (e *Entry) HasGrants() bool { return len(e.Dial)+len(e.Listen)+len(e.Services) > 0 }

func (e *Entry) void() { e.Dial, e.Listen, e.Services = nil, nil, nil }

// DenyByNameBeside finds a deny by name, and a grant under which the same
// host could be reached by another name or by its address. It skips the denial of a Service whose addresses are known.
func DenyByNameBeside(denies, grants []Pattern, scope service.Scope) (deny, grant Pattern, found bool) {
	const maxCompared = 1000 // it is only for a warning, and must not make parsing quadratic
	wide := slices.DeleteFunc(slices.Clone(grants), func(grant Pattern) bool { return grant.path != "" || grant.oneHost() })
	for _, deny := range denies {
		if len(wide) == 0 || deny.namesFollowedService(scope) {
			continue
		}
		for _, grant := range wide[:min(len(wide), maxCompared)] {
			if deny.name != "" && grant.low <= deny.high && deny.low <= grant.high {
				return deny, grant, true
			}
		}
	}
	return Pattern{}, Pattern{}, false
}

// namesFollowedService reports whether a pattern is meant for Services in a namespace that the gateway follows.
func (p Pattern) namesFollowedService(scope service.Scope) bool {
	names := scope.Names()
	if namespace := names.NamespaceIn(p.name); namespace != "" {
		return scope.Follows(namespace)
	}
	// A short name counts only if its namespace is listed, because example.com has the same form.
	ref := names.Parse(p.name, false)
	return p.name != "" && ref.IsValid() && p.oneHost() && slices.Contains(scope.Followed(), ref.Service.Namespace)
}

// AliasWarning explains a result of DenyByNameBeside.
func AliasWarning(deny, grant Pattern) string {
	return fmt.Sprintf("%q stops only that name; %q may reach the same host by an alias or its address (deny the address too)",
		deny.Text, grant.Text)
}
