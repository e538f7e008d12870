package catalog

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/record"
)

// SignIns are what a command has seen of the gateway's records. The zero value has seen nothing.
type SignIns struct {
	ByRecord map[string]*access.SignIn
	Requests map[string]*access.ApprovalRequest // by record
	// Err says why some or all of them were not seen.
	Err error
}

// NoRecords returns the SignIns of a command that has seen that there are none.
func NoRecords() SignIns {
	return SignIns{ByRecord: map[string]*access.SignIn{}, Requests: map[string]*access.ApprovalRequest{}}
}

// Add takes a record if it is a sign-in or a request that has a seal. Only the gateway can check the seal.
func (s *SignIns) Add(stored record.Sealed) {
	r, err := record.Decode(stored.Payload)
	switch {
	case stored.Seal == "":
	case errors.Is(err, record.ErrLaterVersion):
		s.Err = errors.New("a later release wrote the record " + stored.Name)
	case err == nil && r.SignIn != nil && strings.HasSuffix(stored.Name, record.SignInName("", r.SignIn.Key)): // else it is a copy
		s.ByRecord[stored.Name] = r.SignIn
	case err == nil && r.Request != nil && strings.HasSuffix(stored.Name, record.RequestName("", r.Request.ID)):
		s.Requests[stored.Name] = r.Request
	}
}

func (c *Catalog) addSignIn(name string, s *access.SignIn) {
	c.Table.SetSignIn(name, s, func(string) {})
	c.signIns[s.User] = append(c.signIns[s.User], s)
	for _, group := range c.groupsOf(s) {
		c.groups[group] = true
	}
}

// groupsOf returns the groups that a sign-in has for as long as it lasts.
func (c *Catalog) groupsOf(s *access.SignIn) []string {
	signedIn, err := c.Table.SignInOf(s.Key, s.Since)
	if err != nil {
		return nil
	}
	return signedIn.Groups
}

// HasIssuer reports whether an issuer exists, valid or not.
func (c *Catalog) HasIssuer() bool { return len(c.Table.Issuers()) > 0 }

// SignInsErr says why some sign-ins were not seen, or is nil.
func (c *Catalog) SignInsErr() error { return c.inventory.SignIns.Err }

// A SignInState is a sign-in as the gateway judges it.
type SignInState struct {
	User    string    `json:"user"`
	Groups  []string  `json:"groups"`
	Issuer  string    `json:"issuer"`
	Subject string    `json:"subject"`
	Key     string    `json:"key"`
	Since   time.Time `json:"since"`
	Until   time.Time `json:"until"`
	Admits  bool      `json:"admits"`
	Reason  string    `json:"reason,omitempty"` // why it does not admit
	Record  string    `json:"record"`
}

// SignIns returns those of a user, in any letter case, or all if user is empty. They are sorted by user, and then oldest first.
func (c *Catalog) SignIns(user string, now time.Time) []SignInState {
	all := []SignInState{}
	for name, s := range c.inventory.SignIns.ByRecord {
		if user != "" && !strings.EqualFold(user, s.User) {
			continue
		}
		signedIn, err := c.Table.SignInOf(s.Key, now)
		if err == nil {
			err = c.Table.CheckLocks(signedIn, now)
		}
		state := SignInState{
			User: s.User, Groups: append([]string{}, signedIn.Groups...), Issuer: s.Issuer, Subject: s.Subject, Key: s.Key,
			Since: s.Since.UTC(), Until: cmp.Or(signedIn.Until, s.Ends).UTC(), Admits: err == nil, Record: name,
		}
		if err != nil {
			state.Reason = err.Error()
		}
		all = append(all, state)
	}
	slices.SortFunc(all, func(a, b SignInState) int {
		return cmp.Or(cmp.Compare(a.User, b.User), a.Since.Compare(b.Since), cmp.Compare(a.Key, b.Key))
	})
	return all
}

// askSignIns answers for each of the user's sign-ins, or for the one that the question supposes. Those that have ended come last, so
// that their reason is given only if there is no other.
func (c *Catalog) askSignIns(q Question) []Answer {
	if q.Groups != nil {
		return c.askSupposedSignIn(q)
	}
	var current, ended []Answer
	for _, s := range c.signIns[q.User] {
		signedIn, err := c.Table.SignInOf(s.Key, q.At)
		answer := c.askWith(signedIn.Line(), q)
		if err != nil {
			ended = append(ended, answer)
			continue
		}
		answer.Issuer, answer.Groups = s.Issuer, signedIn.Groups
		current = append(current, answer)
	}
	return append(current, ended...)
}

// noKeyReason is the reason for a user with neither a key line nor a sign-in.
func (c *Catalog) noKeyReason(user string) string {
	switch seen := c.inventory.SignIns; {
	case !c.MaySignIn(access.Subject{Name: user}):
		return user + " has no key (no valid authorized ConfigMap lists one)"
	case seen.ByRecord == nil || seen.Err != nil:
		return "no sign-in of " + user + " was seen, and no valid authorized ConfigMap lists them"
	}
	return user + " is not signed in, and no valid authorized ConfigMap lists them"
}
