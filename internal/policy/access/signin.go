package access

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/issuer"
)

// Me is the login name that stands for whoever a key is signed in as.
const Me = "me"

// LinkPrefix starts the names of the users that postern link makes.
const LinkPrefix = "link-"

// A SignIn ties a key to a provider's claims. It is stored in a record, so fields may be added but never changed. It holds the claims
// instead of their result, so that every replica judges it again as soon as its issuer is edited.
type SignIn struct {
	Issuer  string          `json:"issuer"`  // the name of the ConfigMap
	Binding string          `json:"binding"` // see issuer.Issuer.Binding
	Subject string          `json:"subject"` // the claim sub
	Key     string          `json:"key"`     // the fingerprint
	User    string          `json:"user"`
	Job     bool            `json:"job,omitempty"`
	Claims  json.RawMessage `json:"claims"`

	Since time.Time `json:"since"`
	Ends  time.Time `json:"ends"`
	// Lapses is when it ends unless it is refreshed, if its issuer asks for refreshes.
	Lapses time.Time `json:"lapses,omitzero"`
}

// SignedIn is a SignIn as the table judges it.
type SignedIn struct {
	*SignIn
	Groups []string
	// Ignored are the groups whose names cannot be written in allows.
	Ignored []string
	// Until is when the session ends. Deadline is no later, and is when it ends unless it is refreshed.
	Until, Deadline time.Time
}

// Errors of a key that is not signed in. Any other error means that its sign-in has ended for good.
var (
	ErrNotSignedIn = errors.New("the key is not signed in")
	// ErrSuspended lasts until the issuer is valid again.
	ErrSuspended = errors.New("the sign-in is suspended")
)

// A heldSignIn caches what an issuer makes of a sign-in. It is computed when it is first needed, so that an edit of an issuer does not
// evaluate thousands of claims while other edits wait.
type heldSignIn struct {
	*SignIn
	identity atomic.Pointer[identity]
}

type identity struct {
	issuer          *issuer.Issuer
	user            string
	groups, ignored []string
	err             error
}

func (h *heldSignIn) identifiedBy(by *issuer.Issuer) *identity {
	if cached := h.identity.Load(); cached != nil && cached.issuer == by {
		return cached
	}
	id := identify(by, h.Claims)
	if id.err == nil && by.Binding() != h.Binding {
		id.err = fmt.Errorf("the url, ca, client_id or audience of %s has changed", by.Name)
	} else if id.err == nil && id.user != h.User {
		id.err = fmt.Errorf("%s now gives the name %s instead of %s", by.Name, id.user, h.User)
	}
	h.identity.Store(id)
	return id
}

func identify(by *issuer.Issuer, claims json.RawMessage) *identity {
	claimed, err := by.Identify(claims)
	id := &identity{issuer: by, user: claimed.User, err: err}
	switch lower := strings.ToLower(id.user); {
	case err != nil:
	case CheckName(id.user) != nil:
		id.err = fmt.Errorf("user in %s gives an unusable name: %w", by.Name, CheckName(id.user))
	case lower == Me || strings.HasPrefix(lower, LinkPrefix):
		id.err = fmt.Errorf("user in %s gives the name %s, which is reserved", by.Name, id.user)
	}
	for _, group := range slices.Compact(slices.Sorted(slices.Values(claimed.Groups))) {
		if CheckGroupName(group) == nil {
			id.groups = append(id.groups, group)
		} else {
			id.ignored = append(id.ignored, group)
		}
	}
	return id
}

// UserFor returns the name that an issuer gives to the holder of some claims.
func UserFor(by *issuer.Issuer, claims json.RawMessage) (string, error) {
	id := identify(by, claims)
	return id.user, id.err
}

// SignInOf returns the sign-in of a key. Locks and revoked keys do not end it: they refuse its logins. The SignIn is set whenever the
// key has one, also with an error.
func (t *Table) SignInOf(fingerprint string, now time.Time) (SignedIn, error) {
	held := t.signInsByKey.only(fingerprint)
	if held == nil {
		return SignedIn{}, ErrNotSignedIn
	}
	return t.judge(held, now)
}

// Judge returns what SignInOf would if a sign-in were in the table.
func (t *Table) Judge(s *SignIn, now time.Time) (SignedIn, error) {
	return t.judge(&heldSignIn{SignIn: s}, now)
}

// CheckLocks returns an error if a lock or a revoked key would refuse the logins of a sign-in.
func (t *Table) CheckLocks(signedIn SignedIn, now time.Time) error {
	s := t.newLoginState(Login{User: signedIn.User, Fingerprint: signedIn.Key}, "", now)
	s.restrictSignIn(signedIn)
	if verdict, locked := s.lockedOut(signedIn.Key); locked {
		return errors.New(verdict.Reason)
	}
	return nil
}

func (t *Table) judge(held *heldSignIn, now time.Time) (SignedIn, error) {
	result := SignedIn{SignIn: held.SignIn}
	by := t.Issuer(held.Issuer)
	if by == nil {
		return result, fmt.Errorf("the issuer %s no longer exists", held.Issuer)
	}
	if by.Invalid {
		return result, fmt.Errorf("%w while the issuer %s is invalid", ErrSuspended, by.Name)
	}
	id := held.identifiedBy(by)
	result.Groups, result.Ignored = id.groups, id.ignored
	result.Until = earlier(held.Ends, held.Since.Add(by.Session))
	result.Deadline = result.Until
	if by.Refresh {
		result.Deadline = earlier(result.Until, held.Lapses)
	}
	switch {
	case id.err != nil:
		return result, id.err
	case !now.Before(result.Until):
		return result, fmt.Errorf("the session ended at %s", result.Until.UTC().Format(time.RFC3339))
	case !now.Before(result.Deadline):
		return result, fmt.Errorf("the provider has not confirmed the sign-in, so it lapsed at %s", result.Deadline.UTC().Format(time.RFC3339))
	}
	return result, t.checkNameIsFree(held.User, by.Name)
}

func (t *Table) checkNameIsFree(user, issuerName string) error {
	listings := t.listed.get(strings.ToLower(user))
	shares := func(listing indexed[*Authorized]) bool {
		return slices.Contains(listing.value.Issuers, issuerName) && slices.Contains(listing.value.Users, user)
	}
	if len(listings) == 0 || slices.ContainsFunc(listings, shares) {
		return nil
	}
	return fmt.Errorf("the name %s is listed in %s, which does not name %s in %s", user, listings[0].source, issuerName, IssuersKey)
}

// Line returns the line of authorized_keys that the sign-in amounts to.
func (s SignedIn) Line() *Key {
	return &Key{ConfigMap: s.Issuer, User: s.User, Groups: s.Groups, Fingerprint: s.Key}
}

// signInFor returns the sign-in that admits a login. A certificate never has one.
func (t *Table) signInFor(login Login, now time.Time) (SignedIn, error) {
	held := t.signInsByKey.only(login.Fingerprint)
	if held == nil || login.cert != nil || held.User != login.User {
		return SignedIn{}, ErrNotSignedIn
	}
	return t.judge(held, now)
}

// unknownKeyReason explains why neither a line nor a sign-in admits a login.
func (t *Table) unknownKeyReason(user string, signInErr error) string {
	switch {
	case errors.Is(signInErr, ErrSuspended):
		return signInErr.Error()
	case !errors.Is(signInErr, ErrNotSignedIn):
		return "the sign-in has ended: " + signInErr.Error()
	case len(t.issuers) > 0 && t.listed.get(strings.ToLower(user)) == nil:
		return "the key is not signed in as " + user + " (log in as me to sign in), and is not authorized for that name"
	}
	return "the key is not authorized for " + user
}

// restrictSignIn adds the restrictions of a sign-in's user and groups, in any letter case. The provider chooses the case, and the author
// of a lock may not know it.
func (s *loginState) restrictSignIn(signedIn SignedIn) {
	add := func(subject Subject) {
		lower := subject.lower()
		s.addSubject(subject)
		s.addSubject(lower)
		for _, spelling := range s.mixedCase.get(lower) {
			s.addSubject(Subject{Name: spelling.value, Group: subject.Group})
		}
	}
	add(Subject{Name: signedIn.User})
	for _, group := range signedIn.Groups {
		add(Subject{Name: group, Group: true})
	}
}

// IsMe reports whether a login name stands for whoever the key is signed in as.
func (t *Table) IsMe(user string) bool {
	if user != Me || len(t.issuers) == 0 {
		return false
	}
	return !slices.ContainsFunc(t.listed.get(Me), func(l indexed[*Authorized]) bool { return slices.Contains(l.value.Users, Me) })
}

// CheckGuest returns an error if a login's key may not be used to sign in.
func (t *Table) CheckGuest(login Login) error {
	if login.cert != nil {
		return errors.New("a certificate cannot sign in (use the key without it)")
	}
	if by := t.revoked.get(login.Fingerprint); by != nil {
		return fmt.Errorf("the key %s is revoked by %s", login.Fingerprint, by[0].source)
	}
	return nil
}

// PortalTarget is the target at which the gateway serves its own pages.
var PortalTarget = address.Address{Host: "postern", Port: 80}

// HasPortal reports whether PortalTarget leads to the portal for an admitted login. It does not for a job, a link, a key whose forwarding
// is limited, or a user with a grant of exactly that target.
func (t *Table) HasPortal(login Login, now time.Time) bool {
	s, verdict := t.loginStateOf(login, now)
	if !verdict.Allowed() {
		return false
	}
	for _, entry := range s.grantingEntries {
		if slices.ContainsFunc(entry.Dial, func(p Pattern) bool { return p.name == PortalTarget.Host && p.OnlyPort() == PortalTarget.Port }) {
			return false
		}
	}
	return s.personalLines() != nil
}

// personalLines returns the admitting lines whose forwarding is not limited. A job and a link have none.
func (s *loginState) personalLines() (lines []admittingLine) {
	signedIn, err := s.signInFor(s.login, s.now)
	if strings.HasPrefix(s.login.User, LinkPrefix) || err == nil && signedIn.Job || s.login.cert != nil && !s.login.cert.mayForward {
		return nil
	}
	for _, line := range s.lines {
		if !line.noForwarding && line.permitOpen == nil {
			lines = append(lines, line)
		}
	}
	return lines
}
