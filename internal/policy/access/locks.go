package access

import (
	"slices"
	"time"
)

// A Lock refuses every login of a user or a group.
type Lock struct {
	Subject   string `json:"subject"`
	ConfigMap string `json:"configMap"`
	// Unreadable means that it replaces a restriction that could not be read.
	Unreadable bool `json:"unreadable,omitempty"`
}

// LocksOn returns the locks that refuse a user's logins with any key, and those that refuse one of the sign-ins.
func (t *Table) LocksOn(user string, signIns []SignedIn) []Lock {
	s := t.newLoginState(Login{User: user}, "", time.Time{})
	for _, signedIn := range signIns {
		s.restrictSignIn(signedIn)
	}
	locks := []Lock{}
	add := func(lock Lock) {
		if !slices.Contains(locks, lock) {
			locks = append(locks, lock)
		}
	}
	for _, party := range s.parties {
		for _, by := range t.locked.get(party) {
			add(Lock{party.String(), by.source, true})
		}
	}
	for _, entry := range s.restrictions {
		if entry.Locked {
			add(Lock{entry.Subject.String(), entry.ConfigMap, entry.Unreadable})
		}
	}
	return locks
}

// OnlyLine returns a copy of the table in which a line is the only one for its key, so that a decision says what that line admits.
func (t *Table) OnlyLine(key *Key) *Table {
	alone := t.Clone()
	alone.keys, alone.signInsByKey = index[keyID, *Key]{}, index[string, *heldSignIn]{}
	alone.keys.add(alone.generation, key.id(), key.ConfigMap, key)
	return alone
}
