// Package issuer parses ConfigMaps of the kind issuer, and turns a provider's claims into a user and groups. It does no I/O, and must not
// import a Kubernetes client or the data plane.
package issuer

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/postern-dev/postern/internal/policy/condition"
)

// An Issuer is an OpenID provider whose users may sign in. Of an Invalid one, only the Name is set.
type Issuer struct {
	Name    string
	Invalid bool

	URL string
	CA  string // in PEM, or "" for the system's roots
	// Exactly one of these is set: ClientID for people, and Audience for jobs.
	ClientID, Audience string

	Session      time.Duration
	Scopes       []string
	AuthParams   url.Values
	RedirectPort uint16
	TrustEmail   bool
	Refresh      bool
	// UserText is the expression that names users, and RequireText the one that admits them.
	UserText, RequireText string

	require, user, groups *condition.ClaimsExpression // groups may be nil
}

// ForJobs reports whether the issuer takes tokens from jobs, instead of sending people to a browser.
func (i *Issuer) ForJobs() bool { return i.Audience != "" }

// RedirectURL is where the provider sends a person's browser back to.
func (i *Issuer) RedirectURL() string {
	return fmt.Sprintf("http://localhost:%d/callback", i.RedirectPort)
}

// Binding identifies the provider and the client. A sign-in ends when it changes, so that no edit can send a refresh token elsewhere.
// Records store it, so it must not change between releases.
func (i *Issuer) Binding() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", i.URL, i.CA, i.ClientID, i.Audience))
	return hex.EncodeToString(sum[:16])
}

// Claims are those of a token, by name.
type Claims map[string]json.RawMessage

// An Identity is what an issuer's expressions make of claims. The names are not yet checked.
type Identity struct {
	User   string
	Groups []string
}

// Identify applies the issuer's expressions to a JSON object of claims.
func (i *Issuer) Identify(encoded json.RawMessage) (Identity, error) {
	var claims Claims
	if err := json.Unmarshal(encoded, &claims); err != nil {
		return Identity{}, fmt.Errorf("the claims cannot be read: %w", err)
	}
	if i.groups != nil && claims.groupsAreElsewhere() {
		return Identity{}, errors.New("the provider left the groups out of the token, as Entra does above 200 " +
			"(have it send only the groups that are assigned to the application)")
	}
	unverified := claims["email"] != nil && !i.TrustEmail && !claims.isTrue("email_verified")
	if unverified {
		delete(claims, "email")
	}
	identity, err := i.evaluate(claims)
	if unverified && (errors.Is(err, condition.NoClaimError("email")) || errors.Is(err, errNotRequired)) {
		return identity, fmt.Errorf("%w (the provider has not verified the email address)", err)
	}
	return identity, err
}

var errNotRequired = errors.New("the claims do not meet require")

func (i *Issuer) evaluate(claims Claims) (identity Identity, err error) {
	variables, err := claims.variables()
	if err != nil {
		return identity, err
	}
	met, err := i.require.Boolean(variables)
	if err != nil {
		return identity, fmt.Errorf("%w in %s: %w", errNotRequired, i.Name, err)
	}
	if !met {
		return identity, fmt.Errorf("%w in %s", errNotRequired, i.Name)
	}
	if identity.User, err = i.user.Text(variables); err != nil {
		return identity, fmt.Errorf("user in %s fails: %w", i.Name, err)
	}
	if i.groups == nil {
		return identity, nil
	}
	if identity.Groups, err = i.groupsOf(claims, variables); err != nil {
		return identity, fmt.Errorf("groups in %s fails: %w", i.Name, err)
	}
	return identity, nil
}

// groupsOf takes a missing claim as an empty list, because providers leave it out when the last group is removed. The groups that come from
// other claims stay, and so do their denials.
func (i *Issuer) groupsOf(claims Claims, variables condition.Variables) ([]string, error) {
	const maxMissing = 8
	for missing := 0; ; missing++ {
		groups, err := i.groups.List(variables)
		name, isMissing := errors.AsType[condition.NoClaimError](err)
		if !isMissing || claims[string(name)] != nil || missing == maxMissing {
			return groups, err
		}
		claims[string(name)] = json.RawMessage("[]")
		if variables, err = claims.variables(); err != nil {
			return nil, err
		}
	}
}

func (c Claims) variables() (condition.Variables, error) {
	object, _ := json.Marshal(map[string]Claims{"claims": c}) // they were decoded from JSON
	return condition.NewVariables(object)
}

// isTrue accepts the string "true" too, which some providers send.
func (c Claims) isTrue(name string) bool {
	return string(c[name]) == `true` || string(c[name]) == `"true"`
}

// groupsAreElsewhere reports whether the token points to the groups instead of listing them. A group's deny would vanish with them.
func (c Claims) groupsAreElsewhere() bool {
	var distributed Claims
	_ = json.Unmarshal(c["_claim_names"], &distributed) // it is usually missing
	return c["groups"] == nil && (distributed["groups"] != nil || c.isTrue("hasgroups"))
}

// GivesGroups reports whether its sign-ins may have groups.
func (i *Issuer) GivesGroups() bool { return i.groups != nil }
