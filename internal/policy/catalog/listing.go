package catalog

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
)

// A UserState is all that lets a user log in, or stops that.
type UserState struct {
	User string `json:"user"`
	// Groups are those of all the Keys. A login gets only those of its own key.
	Groups []string      `json:"groups"`
	Keys   []KeyState    `json:"keys"`
	Locks  []access.Lock `json:"locks"`
}

// A KeyType says how a key admits.
type KeyType string

// The types of key.
const (
	ListedKey   KeyType = "key"
	Authority   KeyType = "ca"
	SignedInKey KeyType = "sign-in"
	PinnedKey   KeyType = "pin" // the host key of a site that the gateway dials
)

// A KeyState is a line of authorized_keys, a pin or a sign-in, as the gateway judges it.
type KeyState struct {
	Type   KeyType  `json:"type"`
	Key    string   `json:"key"`
	Groups []string `json:"groups"`
	// ConfigMap lists the key, or is the issuer of its sign-in.
	ConfigMap string    `json:"configMap"`
	Until     time.Time `json:"until,omitzero"`
	// Admits supposes a client that meets the line's options and, for a CA, has a valid certificate.
	Admits bool   `json:"admits"`
	Reason string `json:"reason,omitempty"` // why it does not admit
}

// ListUsers returns everyone whom a ConfigMap names or who has a sign-in, sorted. The user "*" has the CAs that may admit any name.
func (c *Catalog) ListUsers(now time.Time) []UserState {
	names := c.Users()
	for _, item := range c.Items {
		if item.Authorized != nil {
			names = append(names, item.Authorized.Users...)
		}
	}
	signIns := map[string][]SignInState{}
	for _, s := range c.SignIns("", now) {
		signIns[s.User] = append(signIns[s.User], s)
	}
	users := []UserState{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		users = append(users, c.userState(name, signIns[name], now))
	}
	return users
}

func (c *Catalog) userState(name string, signIns []SignInState, now time.Time) UserState {
	user := UserState{User: name, Groups: []string{}, Keys: []KeyState{}}
	for _, key := range c.keys[name] {
		user.Keys = append(user.Keys, c.keyState(key, now))
	}
	var current []access.SignedIn
	for _, s := range signIns {
		user.Keys = append(user.Keys, KeyState{SignedInKey, s.Key, s.Groups, s.Issuer, s.Until, s.Admits, s.Reason})
		if signedIn, err := c.Table.SignInOf(s.Key, now); err == nil {
			current = append(current, signedIn)
		}
	}
	for _, key := range user.Keys {
		user.Groups = append(user.Groups, key.Groups...)
	}
	slices.Sort(user.Groups)
	user.Groups, user.Locks = slices.Compact(user.Groups), c.Table.LocksOn(name, current)
	return user
}

func (c *Catalog) keyState(key *access.Key, now time.Time) KeyState {
	login := key.Holder(key.User, netip.Addr{}, key.Principals()...)
	verdict := c.Table.OnlyLine(key).Decide(access.Request{Login: login, Action: access.LogIn}, now)
	state := KeyState{
		Type: ListedKey, Key: key.Fingerprint, Groups: append([]string{}, key.Groups...), ConfigMap: key.ConfigMap,
		Until: key.Expires.UTC(), Admits: verdict.Allowed(), Reason: verdict.Reason,
	}
	if key.Authority {
		state.Type = Authority
	} else if key.Pinned {
		state.Type = PinnedKey
	}
	return state
}

// A Period says where a time lies in a grant's life.
type Period string

// The periods.
const (
	Future  Period = "future"
	Current Period = "current"
	Expired Period = "expired"
)

// A GrantState is one pattern or selector of an entry. It says nothing of the denials and locks that may override it.
type GrantState struct {
	Subject string        `json:"subject"`
	Action  access.Action `json:"action"`
	// Either Target, which is a pattern, or Services is set.
	Target    string    `json:"target,omitempty"`
	Services  string    `json:"services,omitempty"`
	NotBefore time.Time `json:"notBefore,omitzero"`
	Expires   time.Time `json:"expires,omitzero"`
	State     Period    `json:"state"`
	When      string    `json:"when,omitempty"`
	ConfigMap string    `json:"configMap"`
	// Needs is set if the subject may only ask for it.
	Needs *Terms `json:"needsApproval,omitempty"`
}

// ListGrants returns the grants of a subject and, for a user, of their groups. For the zero Subject it returns all. They are sorted.
func (c *Catalog) ListGrants(subject access.Subject, now time.Time) []GrantState {
	var entries []*access.Entry
	if subject.Name != "" {
		entries = c.EntriesFor(subject)
	} else {
		for _, item := range c.Items {
			entries = append(entries, item.Entries...)
		}
	}
	grants := []GrantState{}
	for _, entry := range entries {
		grants = append(grants, GrantsIn(entry, now)...)
	}
	slices.SortStableFunc(grants, func(a, b GrantState) int {
		return cmp.Or(strings.Compare(a.Subject, b.Subject), cmp.Compare(a.Action, b.Action), strings.Compare(a.What(), b.What()))
	})
	return grants
}

// GrantsIn returns the grants of one entry.
func GrantsIn(entry *access.Entry, now time.Time) (grants []GrantState) {
	terms := GrantState{
		Subject: entry.Subject.String(), NotBefore: entry.NotBefore, Expires: entry.Expires, State: PeriodOf(entry, now),
		When: entry.Condition(), ConfigMap: entry.ConfigMap, Needs: termsOf(entry),
	}
	add := func(action access.Action, target, services string) {
		terms.Action, terms.Target, terms.Services = action, target, services
		grants = append(grants, terms)
	}
	for _, action := range []access.Action{access.Dial, access.Listen} {
		for _, pattern := range entry.Grants(action) {
			add(action, pattern.Text, "")
		}
	}
	for _, selector := range entry.Services {
		add(access.Dial, "", selector.String())
	}
	return grants
}

// PeriodOf judges the times of an entry's grants. Its restrictions hold at all times.
func PeriodOf(entry *access.Entry, now time.Time) Period {
	switch {
	case !entry.Expires.IsZero() && !now.Before(entry.Expires):
		return Expired
	case now.Before(entry.NotBefore):
		return Future
	}
	return Current
}

// What returns the pattern or the selector.
func (g GrantState) What() string { return cmp.Or(g.Target, g.Services) }
