package access

// This file says who may ask for what, who may answer, and whether a request still stands.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
)

// Offers returns the entries under which a login may ask for a target. The error says why there is none.
func (t *Table) Offers(login Login, target address.Address, now time.Time) ([]*Entry, error) {
	s, verdict := t.loginStateOf(login, now)
	if !verdict.Allowed() {
		return nil, errors.New(verdict.Reason)
	}
	return s.offersOf(target)
}

// offersOf counts an entry that covers the target only by what it resolves to, unless another covers it by name.
func (s *loginState) offersOf(target address.Address) ([]*Entry, error) {
	var byName, byAddress []*Entry
	var refusal Verdict
	for _, entry := range s.grantingEntries {
		if entry.Approval == nil || slices.Contains(byName, entry) || slices.Contains(byAddress, entry) {
			continue
		}
		switch verdict := s.supposeApproved(Request{Login: s.login, Action: Dial, Target: target}, entry); {
		case verdict.Refused():
			refusal = better(refusal, verdict)
		case verdict.Outcome == RefusedByName && verdict.IfService == nil:
			byAddress = append(byAddress, entry)
		default:
			byName = append(byName, entry)
		}
	}
	switch {
	case byName != nil:
		return byName, nil
	case byAddress != nil:
		return byAddress, nil
	case refusal.Reason != "" && refusal.redactedReason == "":
		return nil, errors.New(refusal.Reason)
	}
	return nil, fmt.Errorf("no entry offers %s to %s on request", target, s.login.User)
}

// A Standing is how the table judges an open request.
type Standing struct {
	// Offers are the entries that cover the request. For an approved one, they are those whose terms it meets.
	Offers []*Entry
	// Met means that it has the approvals that one of them needs.
	Met bool
	// Suspended means that each of them has a condition that is false now.
	Suspended bool
}

// Needs says what the request waits for.
func (s Standing) Needs() string {
	var needs []string
	for _, entry := range s.Offers {
		if text := entry.Approval.Needs(); !slices.Contains(needs, text) {
			needs = append(needs, text)
		}
	}
	return strings.Join(needs, ", or ")
}

// StandingOf judges a request. A Closed is for good, so a condition that is false only suspends it. An entry whose condition is false
// counts only if there is no other, or its approvers could turn a request into an approval that is of no use.
func (t *Table) StandingOf(r *ApprovalRequest, now time.Time) (Standing, *Closed) {
	if closed := r.ClosedAt(now); closed != nil {
		return Standing{}, closed
	}
	s, err := t.stateOfRequester(r.Requester, now)
	if err != nil {
		return Standing{}, r.EndedBecause(err.Error())
	}
	standing, err := s.standingOf(r)
	if err != nil {
		s.ignoresConditions = true
		standing, err = s.standingOf(r)
		standing.Suspended = true
	}
	if err != nil {
		return Standing{}, r.EndedBecause(err.Error())
	}
	return standing, nil
}

// standingOf returns an error if no entry covers a request.
func (s *loginState) standingOf(r *ApprovalRequest) (standing Standing, cause error) {
	offers, cause := s.offersOf(holdRequest(r).target)
	for _, entry := range offers {
		err := s.checkTerms(r, entry.Approval)
		if err == nil || r.State == Pending && r.Period() <= entry.Approval.Max {
			standing.Offers = append(standing.Offers, entry)
		}
		standing.Met, cause = standing.Met || err == nil, cmp.Or(cause, err)
	}
	if standing.Offers == nil {
		return standing, cause
	}
	return standing, nil
}

// stateOfRequester uses the key that asked for as long as that is admitted. Afterwards it uses the keys that are listed for the user, or
// supposes the groups that a sign-in had, so that an approval outlasts a change of keys. It still admits only a login that has the entry.
func (t *Table) stateOfRequester(person Person, now time.Time) (loginState, error) {
	if err := t.checkPerson(person); err != nil {
		return loginState{}, err
	}
	login := Login{User: person.User, Fingerprint: person.Key, Source: person.Source}
	if person.Authority != "" {
		login.cert = &certificate{authority: person.Authority, principals: person.Principals, mayForward: true}
	}
	if s, verdict := t.loginStateOf(login, now); verdict.Allowed() {
		return s, nil
	}
	s := t.stateOfPerson(person, now)
	if t.Issuer(person.Issuer) != nil {
		s.lines = []admittingLine{{Key: &Key{User: person.User, Groups: person.Groups}}}
	}
	for _, listing := range t.listed.get(strings.ToLower(person.User)) {
		for _, key := range listing.value.Keys {
			if key.User == person.User && (key.Expires.IsZero() || now.Before(key.Expires)) {
				s.lines = append(s.lines, admittingLine{Key: key})
			}
		}
	}
	if s.lines == nil {
		return s, fmt.Errorf("%s can no longer log in", person.User)
	}
	return s, nil
}

// stateOfPerson has the restrictions of a person, and no line.
func (t *Table) stateOfPerson(person Person, now time.Time) loginState {
	s := t.newLoginState(Login{User: person.User, Fingerprint: person.Key, Source: person.Source}, person.Authority, now)
	if person.Issuer != "" {
		s.restrictSignIn(SignedIn{SignIn: &SignIn{User: person.User}, Groups: person.Groups})
	}
	return s
}

// checkPerson returns an error if a person is locked, or the key that they used is revoked.
func (t *Table) checkPerson(person Person) error {
	s := t.stateOfPerson(person, time.Time{})
	if verdict, locked := s.lockedOut(person.Key, person.Authority); locked {
		return errors.New(verdict.Reason)
	}
	return nil
}

// PersonOf returns a login as a request records it.
func (t *Table) PersonOf(login Login, now time.Time) Person {
	person := Person{User: login.User, Key: login.Fingerprint, Source: login.Source, Groups: t.GroupsOf(login, now)}
	if signedIn, err := t.signInFor(login, now); err == nil {
		person.Issuer = signedIn.Issuer
	}
	if login.cert != nil {
		person.Authority, person.Principals = login.cert.authority, login.cert.principals
	}
	return person
}

// ApproverOf is PersonOf for a login that may answer requests, with only the groups of the lines that may.
func (t *Table) ApproverOf(login Login, now time.Time) (Person, error) {
	s, verdict := t.loginStateOf(login, now)
	if !verdict.Allowed() {
		return Person{}, errors.New(verdict.Reason)
	}
	lines := s.personalLines()
	if lines == nil {
		return Person{}, errors.New("a job, a link and a key whose forwarding is limited cannot answer requests")
	}
	person := t.PersonOf(login, now)
	person.Groups = groupsOfLines(lines)
	return person, nil
}

// CheckAnswer returns an error unless a person from ApproverOf may approve or reject a request.
func (t *Table) CheckAnswer(person Person, r *ApprovalRequest, standing Standing) error {
	switch {
	case t.samePerson(person, r.Requester):
		return fmt.Errorf("the request %s is your own, or was made with a key of yours, so somebody else must answer it", r.ID)
	case !slices.ContainsFunc(standing.Offers, func(entry *Entry) bool { return entry.Approval.names(person) }):
		return fmt.Errorf("%s may not answer the request %s, which needs %s", person.User, r.ID, standing.Needs())
	}
	return nil
}

// HasApproved reports whether a person is among a request's approvers, under any name.
func (t *Table) HasApproved(person Person, r *ApprovalRequest) bool {
	return slices.ContainsFunc(r.Approvers, func(approver Person) bool { return t.samePerson(person, approver) })
}

// samePerson takes two names for one person if they differ only in case, or share a key.
func (t *Table) samePerson(a, b Person) bool {
	ofA := t.keysOfPerson(a)
	isShared := func(key string) bool { return slices.Contains(ofA, key) }
	return strings.EqualFold(a.User, b.User) || slices.ContainsFunc(t.keysOfPerson(b), isShared)
}

// keysOfPerson returns the fingerprints of the key that a person used, and of those that are listed or signed in under their name.
func (t *Table) keysOfPerson(person Person) []string {
	keys, name := []string{person.Key}, strings.ToLower(person.User)
	for _, listing := range t.listed.get(name) {
		for _, key := range listing.value.Keys {
			if !key.Authority {
				keys = append(keys, key.Fingerprint)
			}
		}
	}
	for _, held := range t.signInsByUser.get(name) {
		keys = append(keys, held.value.Key)
	}
	return keys
}
