package access

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/issuer"
)

// signInTable is the part of a Table that holds issuers and sign-ins.
type signInTable struct {
	issuers []*issuer.Issuer // by name; replaced whole

	signIns       index[string, *heldSignIn] // by the name of the record
	signInsByKey  index[string, *heldSignIn]
	signInsByUser index[string, *heldSignIn] // in lower case
	listed        index[string, *Authorized] // by the users that they list, in lower case
	// mixedCase has the names in restrictions that are not in lower case, by their lower case.
	mixedCase index[Subject, string]
}

func (s Subject) lower() Subject { return Subject{Name: strings.ToLower(s.Name), Group: s.Group} }

// SetIssuer replaces what one ConfigMap says. nil removes it.
func (t *Table) SetIssuer(configMap string, now *issuer.Issuer, touched Touched) {
	t.issuers = slices.DeleteFunc(slices.Clone(t.issuers), func(i *issuer.Issuer) bool { return i.Name == configMap })
	if now != nil {
		t.issuers = append(t.issuers, now)
		slices.SortFunc(t.issuers, func(a, b *issuer.Issuer) int { return cmp.Compare(a.Name, b.Name) })
	}
	touched(AnyUser)
}

// Issuers returns all, the invalid ones included, by name. The result must not be changed.
func (t *Table) Issuers() []*issuer.Issuer { return t.issuers }

// Issuer returns nil if there is none of that name.
func (t *Table) Issuer(name string) *issuer.Issuer {
	if i := slices.IndexFunc(t.issuers, func(i *issuer.Issuer) bool { return i.Name == name }); i >= 0 {
		return t.issuers[i]
	}
	return nil
}

// SetSignIn replaces the sign-in of a record. nil removes it.
func (t *Table) SetSignIn(record string, now *SignIn, touched Touched) {
	by := t.generation
	was, held := t.signIns.only(record), &heldSignIn{SignIn: now}
	if was != nil && now != nil && t.onlyProlongs(was, held) {
		touched = func(string) {} // an admission is decided again at its old deadline anyway
	}
	if was != nil {
		t.signIns.remove(by, record, record)
		t.signInsByKey.remove(by, was.Key, record)
		t.signInsByUser.remove(by, strings.ToLower(was.User), record)
		touched(was.User)
	}
	if now != nil {
		t.signIns.add(by, record, record, held)
		t.signInsByKey.add(by, now.Key, record, held)
		t.signInsByUser.add(by, strings.ToLower(now.User), record, held)
		touched(now.User)
	}
}

// onlyProlongs reports whether a sign-in has the same access as before, for at least as long. Most refreshes do that.
func (t *Table) onlyProlongs(was, now *heldSignIn) bool {
	by := t.Issuer(now.Issuer)
	same := was.Issuer == now.Issuer && was.Binding == now.Binding && was.Key == now.Key && was.User == now.User && was.Since.Equal(now.Since)
	if !same || by == nil || by.Invalid || now.Ends.Before(was.Ends) || now.Lapses.Before(was.Lapses) {
		return false
	}
	before, after := was.identifiedBy(by), now.identifiedBy(by)
	return before.err == nil && after.err == nil && slices.Equal(before.groups, after.groups)
}

// touchSignIns reports the signed-in users that a subject stands for. The members of a group depend on the issuers' expressions, so for a
// group it reports a name that SignInGroups returns for them.
func (t *Table) touchSignIns(subject Subject, touched Touched) {
	switch {
	case len(t.issuers) == 0:
	case subject.Group:
		touched(subject.lower().String())
	default:
		for _, held := range t.signInsByUser.get(strings.ToLower(subject.Name)) {
			touched(held.value.User)
		}
	}
}

// IsSignInGroup reports whether a name that was passed to a Touched is that of a group instead of a user.
func IsSignInGroup(touched string) bool { return strings.HasPrefix(touched, groupPrefix) }

// SignInGroups returns the groups of a user's sign-ins, under the names with which they are passed to a Touched.
func (t *Table) SignInGroups(user string) (names []string) {
	for _, held := range t.signInsByUser.get(strings.ToLower(user)) {
		by := t.Issuer(held.value.Issuer)
		if by == nil || by.Invalid {
			continue
		}
		for _, group := range held.value.identifiedBy(by).groups {
			names = append(names, groupPrefix+strings.ToLower(group))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// indexNames adds or removes what sign-ins need to know of an authorized ConfigMap: the names that it takes, and those that it restricts.
func (t *Table) indexNames(configMap string, a *Authorized, present bool, touched Touched) {
	for _, user := range a.Users {
		t.listed.remove(t.generation, strings.ToLower(user), configMap)
		if present {
			t.listed.add(t.generation, strings.ToLower(user), configMap, a)
		}
		t.touchSignIns(Subject{Name: user}, touched)
		t.indexCase(configmap.Authorized, configMap, Subject{Name: user}, present)
	}
	for _, party := range a.Locked {
		t.indexCase(configmap.Authorized, configMap, Subject{Name: party.User + party.Group, Group: party.Group != ""}, present)
	}
}

// indexCase adds a name to mixedCase, or removes all of a ConfigMap's spellings of it. The kind is part of the source, because a
// ConfigMap that is relabelled may briefly be of both.
func (t *Table) indexCase(kind configmap.Kind, configMap string, subject Subject, present bool) {
	switch lower := subject.lower(); {
	case lower == subject:
	case present:
		t.mixedCase.add(t.generation, lower, string(kind)+"/"+configMap, subject.Name)
	default:
		t.mixedCase.remove(t.generation, lower, string(kind)+"/"+configMap)
	}
}
