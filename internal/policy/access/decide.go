package access

import (
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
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
	// These describe the request that is being decided.
	asked   address.Address // the target as the client wrote it
	ref     service.Ref     // the Service or the pod that it is taken to lead to
	service service.Name    // the Service that conditions see
	offered []*Entry        // that would have matched with an approval

	// supposed, if set, is the only entry that grants, and needs no approval.
	supposed          *Entry
	ignoresConditions bool
}

type admittingLine struct {
	*Key
	until  time.Time
	lapses time.Time // when a sign-in ends unless it is refreshed
}

func (t *Table) loginStateOf(login Login, now time.Time) (loginState, Verdict) {
	lines, authority := t.keys.get(keyID{login.User, login.Fingerprint, false}), ""
	if login.cert != nil {
		authority = login.cert.authority
		lines = slices.Concat(t.keys.get(keyID{login.User, authority, true}), t.keys.get(keyID{AnyUser, authority, true}))
	}
	signedIn, signInErr := t.signInFor(login, now)
	if len(lines) == 0 && signInErr != nil {
		return loginState{}, Verdict{Outcome: UnknownKey, Reason: t.unknownKeyReason(login.User, signInErr)}
	}

	s := t.newLoginState(login, authority, now)
	var verdict Verdict
	for _, line := range lines {
		until, err := line.value.admits(login, now)
		if err == nil {
			s.lines = append(s.lines, admittingLine{Key: line.value, until: until})
		} else if verdict.Reason == "" {
			verdict = refuse(line.value.ConfigMap, "", "%v", err)
		}
	}
	if signInErr == nil {
		s.lines = append(s.lines, admittingLine{Key: signedIn.Line(), until: signedIn.Until, lapses: signedIn.Deadline})
		s.restrictSignIn(signedIn)
	}
	if lockedOut, ok := s.lockedOut(login.Fingerprint, authority); ok {
		verdict = lockedOut
	} else if len(s.lines) > 0 {
		verdict = Verdict{Outcome: Allowed, ConfigMap: s.lines[0].ConfigMap, Until: s.lines[0].until, Recheck: s.lines[0].lapses}
	}
	return s, verdict
}

// newLoginState collects the restrictions that apply to a login, whichever line admits it.
func (t *Table) newLoginState(login Login, authority string, now time.Time) loginState {
	s := loginState{Table: t, now: now, login: login, parties: make([]Party, 0, 4)}
	s.addSubject(Subject{Name: login.User})
	s.addParty(Party{Key: login.Fingerprint})
	if authority != "" {
		s.addParty(Party{Key: authority})
	}
	return s
}

// addSubject applies the restrictions of a user or a group to the login, unless they apply already.
func (s *loginState) addSubject(subject Subject) {
	party := Party{User: subject.Name}
	if subject.Group {
		party = Party{Group: subject.Name}
	}
	if !slices.Contains(s.parties, party) {
		s.restrict(subject)
		s.addParty(party)
	}
}

// addParty also adds the groups that authorized ConfigMaps put the party in.
func (s *loginState) addParty(party Party) {
	s.parties = append(s.parties, party)
	for _, group := range s.groupsOf.get(party) {
		s.parties = append(s.parties, Party{Group: group.value})
		s.restrict(Subject{Name: group.value, Group: true})
	}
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
			return refuse(by[0].source, "", "the key %s is revoked by %s", fingerprint, by[0].source), true
		}
	}
	const unreadable = "%s is locked, because a restriction in %s cannot be read"
	for _, party := range s.parties {
		if by := s.locked.get(party); by != nil {
			return refuse(by[0].source, "", unreadable, party, by[0].source), true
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
	s.asked, s.ref, s.service = req.Target, service.Ref{}, service.Name{}
	switch {
	case req.Action == Listen:
		return s.decideListen(req.Target)
	case req.Action != Dial || req.Target.Host == "" && req.Target.Path == "":
		return refuse("", "", "the request names nothing to dial")
	case s.supposed != nil:
		return s.decideDial(req)
	}
	s.offered = nil
	verdict := s.decideDial(req)
	if s.offered != nil && !verdict.Allowed() && verdict.Outcome != AllowedByName {
		return s.withOffer(req, verdict)
	}
	return verdict
}
