package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

// A table holds the Items that were in force in one process at one time. It follows the rules that package format states for each Kind.
type table struct {
	query Query
	names service.Names

	credentials, issuers []*format.Item
	grants, approvals    map[string][]*format.Item // by subject
	// restrictions are the denials, locks, revocations and members, by subject or fingerprint in lower case.
	restrictions map[string][]*format.Item
}

func newTable(items []*format.Item, names service.Names, q Query) *table {
	t := &table{query: q, names: names,
		grants: map[string][]*format.Item{}, approvals: map[string][]*format.Item{}, restrictions: map[string][]*format.Item{}}
	for _, item := range items {
		if !q.Period.meets(item) {
			continue
		}
		switch subject := subjectOf(item); item.Kind {
		case format.Key, format.CA, format.SignIn:
			t.credentials = append(t.credentials, item)
		case format.Issuer:
			t.issuers = append(t.issuers, item)
		case format.Grant, format.Selected:
			t.grants[subject] = append(t.grants[subject], item)
		case format.Approval:
			t.approvals[subject] = append(t.approvals[subject], item)
		case format.Deny, format.Lock, format.Revoked, format.Member:
			party := strings.ToLower(partyOf(item))
			t.restrictions[party] = append(t.restrictions[party], item)
		}
	}
	return t
}

// partyOf returns the subject or the fingerprint that a restriction applies to.
func partyOf(item *format.Item) string {
	if item.Kind == format.Member {
		return cmp.Or(item.User, item.Key)
	}
	if item.Kind == format.Revoked {
		return item.Key
	}
	return cmp.Or(subjectOf(item), item.Key)
}

// A login is one way in which a user could log in.
type login struct {
	user, key string
	groups    []string
	options   string
	expires   time.Time
	signsIn   bool
	depends   []string
}

// logins returns those of the listed keys and sign-ins, and those that a CA or an issuer would have allowed.
func (t *table) logins() (logins []login) {
	users, groups := []string{access.AnyUser}, []string(nil)
	if t.query.User != "" {
		users = []string{t.query.User}
	}
	for subject, grants := range t.grants {
		if grants[0].Group != "" {
			groups = append(groups, grants[0].Group)
		} else {
			users = append(users, subject)
		}
	}
	for user := range t.approvals {
		users = append(users, user)
	}
	users = sortedSet(users)

	for _, c := range t.credentials {
		l := login{user: c.User, key: c.Key, groups: c.Groups, options: c.Options, expires: c.Expires, signsIn: c.Kind == format.SignIn}
		if c.Kind == format.CA {
			l.depends = []string{"a certificate from the CA in " + c.ConfigMap}
		}
		if c.User != access.AnyUser {
			logins = append(logins, l)
			continue
		}
		for _, l.user = range users {
			logins = append(logins, l)
		}
	}
	for _, issuer := range t.issuers {
		signIn := "signing in with " + cmp.Or(issuer.Issuer, issuer.ConfigMap)
		for _, user := range users {
			if !strings.HasPrefix(user, access.LinkPrefix) {
				logins = append(logins, login{user: user, signsIn: true, depends: []string{signIn}})
			}
		}
		for _, group := range groups {
			logins = append(logins, login{user: cmp.Or(t.query.User, access.AnyUser), groups: []string{group}, signsIn: true,
				depends: []string{signIn + " in the group " + group}})
		}
	}
	return logins
}

// restrictionsOf returns the denials of a login, and whether it is locked or its key revoked.
func (t *table) restrictionsOf(l login) (denials []*format.Item, locked bool) {
	type party struct {
		name    string
		anyCase bool
	}
	parties := []party{{l.user, l.signsIn}, {l.key, false}}
	for _, group := range l.groups {
		parties = append(parties, party{groupSubject(group), l.signsIn})
	}
	for i := 0; i < len(parties); i++ {
		p := parties[i]
		for _, item := range t.restrictions[strings.ToLower(p.name)] {
			switch {
			case !p.anyCase && partyOf(item) != p.name:
			case item.Kind == format.Deny:
				denials = append(denials, item)
			case item.Kind != format.Member:
				locked = true
			case !slices.Contains(parties, party{name: groupSubject(item.Group)}):
				parties = append(parties, party{name: groupSubject(item.Group)})
			}
		}
	}
	return denials, locked
}

// isLocked reports whether a lock holds over a user, by name or through the groups of a sign-in.
func (t *table) isLocked(user string) bool {
	logins := []login{{user: user}}
	for _, c := range t.credentials {
		if c.Kind == format.SignIn && c.User == user {
			logins = append(logins, login{user: user, groups: c.Groups, signsIn: true})
		}
	}
	return slices.ContainsFunc(logins, func(l login) bool {
		_, locked := t.restrictionsOf(l)
		return locked
	})
}

type holderKey struct {
	Route
	access Access
	when   string
}

// holders returns a Holder for each user and grant, with the login that assumes the least and lasts the longest.
func (t *table) holders() map[holderKey]Holder {
	holders := map[holderKey]Holder{}
	for _, l := range t.logins() {
		if !t.query.asksAbout(l.user) {
			continue
		}
		for _, h := range t.heldBy(l) {
			key := holderKey{h.Route, h.Access, h.When}
			if known, found := holders[key]; !found || h.outranks(known) {
				holders[key] = h
			}
		}
	}
	return holders
}

func (h Holder) outranks(o Holder) bool {
	if len(h.Depends) != len(o.Depends) {
		return len(h.Depends) < len(o.Depends)
	}
	return !o.Until.IsZero() && (h.Until.IsZero() || h.Until.After(o.Until))
}

func (t *table) heldBy(l login) (holders []Holder) {
	denials, locked := t.restrictionsOf(l)
	if locked {
		return nil
	}
	subjects := []string{l.user}
	for _, group := range l.groups {
		subjects = append(subjects, groupSubject(group))
	}
	for _, subject := range subjects {
		for _, grant := range t.grants[subject] {
			approved := t.approvedBy(l, grant, denials)
			holders = append(holders, approved...)
			// With one target, or a grant of one, an approval leaves nothing to ask for.
			if len(approved) > 0 && (t.query.Target.IsSet() || t.onlyTarget(grant).IsSet()) {
				continue
			}
			if h, held := t.hold(l, grant, grant, denials); held {
				holders = append(holders, h)
			}
		}
	}
	return holders
}

func (t *table) approvedBy(l login, grant *format.Item, denials []*format.Item) (holders []Holder) {
	for _, approval := range t.approvals[l.user] {
		target := t.onlyTarget(approval)
		if !meetsTerms(approval, grant.Needs) || !target.IsSet() || slices.ContainsFunc(approval.Approvers, t.isLocked) {
			continue
		}
		offered, _ := target.coveredBy(grant, t.names)
		if h, held := t.hold(l, grant, approval, denials); held && offered {
			h.Access, h.Askable, h.Approval, h.Until = Has, nil, approval.Approval, earlier(h.Until, approval.Expires)
			h.Approvers, h.RequestReason = approval.Approvers, approval.Reason
			holders = append(holders, h)
		}
	}
	return holders
}

// meetsTerms reports whether an approval can be one under a grant's terms. It does not have the groups that its approvers were in.
func meetsTerms(approval *format.Item, needs *format.Needs) bool {
	if needs == nil || approval.Expires.Sub(approval.NotBefore).Seconds() > needs.MaxSeconds {
		return false
	}
	isGroup := func(by string) bool { return strings.HasPrefix(by, groupSubject("")) }
	if slices.Contains(needs.By, "self") {
		return true
	}
	counting := slices.DeleteFunc(slices.Clone(approval.Approvers), func(user string) bool {
		return !slices.Contains(needs.By, user) && !slices.ContainsFunc(needs.By, isGroup)
	})
	return len(counting) >= needs.Count
}

// onlyTarget returns the one target that an Item names, or the zero Target.
func (t *table) onlyTarget(item *format.Item) Target {
	if namespace, name, _ := strings.Cut(item.Service, "/"); item.Kind == format.Selected && len(item.Ports) == 1 {
		host := t.names.Usual(t.names.Ref(service.Name{Namespace: namespace, Name: name}, ""))
		return Target{access.Dial, address.Address{Host: host, Port: item.Ports[0]}}
	}
	pattern, err := patternOf(item)
	if only, isOne := pattern.Exact(); err == nil && isOne && (only.Host+only.Path != "" || actionOf(item) == access.Listen) {
		return Target{actionOf(item), only}
	}
	return Target{}
}

// hold judges what a login gets from a grant. part names the targets, and is the grant or an approval under it.
func (t *table) hold(l login, grant, part *format.Item, denials []*format.Item) (Holder, bool) {
	id := grantIDOf(grant)
	h := Holder{Access: Has, Until: earlier(grant.Expires, l.expires), When: grant.When, Depends: slices.Clone(l.depends),
		Route: Route{User: l.user, Action: id.action, Service: grant.Service, ConfigMap: id.configMap, Grantee: id.grantee, Grant: id.text}}
	if grant.Needs != nil {
		h.Access, h.Askable = MayAsk, grant.Needs.By
	}
	target := t.query.Target
	if target.IsSet() {
		covered, doubt := target.coveredBy(part, t.names)
		if !covered {
			return h, false
		}
		h.Target = target.String()
		h.depend(doubt)
	} else {
		target, h.Target = t.onlyTarget(part), targetText(part)
	}
	// A selector grants the Services that it picks, which are Items of their own.
	isSelector := part.Kind == format.Grant && part.Selector != ""
	held := !isSelector && t.passesOptions(&h, l, target) && t.passesDenials(&h, denials, target)
	return h, held
}

// targetText returns what an Item names, for people.
func targetText(item *format.Item) string {
	if item.Kind != format.Selected {
		return cmp.Or(item.Target, item.Selector)
	}
	namespace, name, _ := strings.Cut(item.Service, "/")
	return fmt.Sprintf("%s.%s.svc:%s", name, namespace, strings.ReplaceAll(strings.Trim(fmt.Sprint(item.Ports), "[]"), " ", ","))
}

func (h *Holder) depend(on string) {
	if on != "" && !slices.Contains(h.Depends, on) {
		h.Depends = append(h.Depends, on)
	}
}

func (t *table) passesOptions(h *Holder, l login, target Target) bool {
	if l.options == "" {
		return true
	}
	key, err := access.KeyWithOptions(l.options)
	narrowsPattern := !target.IsSet() && strings.Contains(strings.ToLower(l.options), "permit")
	if err != nil || key.LimitsSource() || key.Principals() != nil || narrowsPattern {
		h.depend("the key's options: " + l.options)
	}
	return err != nil || key.Forwards() && (!target.IsSet() || key.PermitsSomeSpelling(target.action, target.address, t.names))
}

func (t *table) passesDenials(h *Holder, denials []*format.Item, target Target) bool {
	for _, denial := range denials {
		if !target.IsSet() {
			h.depend(fmt.Sprintf("the target: %s denies %s", denial.ConfigMap, denial.Target))
		} else if denied, doubt := target.coveredBy(denial, t.names); denied && doubt == "" {
			return false
		} else if denied {
			h.depend(fmt.Sprintf("%s, which %s denies", doubt, denial.ConfigMap))
		}
	}
	return true
}
