package access

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/policy/issuer"
)

// A company is a table with the issuer corp, and ann signed in with the key of her name.
type company struct {
	*fixture
	signIn SignIn
}

func newCompany(allows string) *company {
	c := &company{fixture: withUsers().allow("grants", allows)}
	c.editIssuer()
	c.signIn = SignIn{
		Issuer: "corp", Binding: c.Issuer("corp").Binding(), Key: ssh.FingerprintSHA256(key("ann")), User: "Ann",
		Claims: json.RawMessage(`{"name": "Ann", "groups": ["Dev", "/a b"], "staff": true}`),
		Since:  noon.Add(-time.Hour), Ends: noon.Add(11 * time.Hour), Lapses: noon.Add(time.Minute),
	}
	c.SetSignIn("record", new(c.signIn), func(string) {})
	return c
}

func (c *company) editIssuer(changes ...string) {
	doc := document("corp", append(changes, "url", "https://corp.example", "client_id", "postern", "require", "claims.staff",
		"user", "claims.name", "groups", "claims.groups")...) // the first value of a key counts
	parsed, _ := issuer.Parse(doc)
	c.SetIssuer("corp", parsed, func(string) {})
}

func (c *company) dial() Verdict { return c.ask("Ann", key("ann"), "web:80") }

const devGrant = `"group:Dev": {dial: [web:80]}`

func TestASignInHasItsGroupsGrantsUntilItsDeadline(t *testing.T) {
	c := newCompany(devGrant)
	verdict := c.dial()
	if expect(t, verdict, allowed); verdict.Until != c.signIn.Ends || verdict.Again() != c.signIn.Lapses {
		t.Errorf("it holds until %s, and is decided again at %s", verdict.Until, verdict.Again())
	}
	expect(t, c.ask("ann", key("ann"), "login"), "is not signed in")
	expect(t, c.ask("Ann", key("other"), "login"), "is not signed in")
	if signedIn, _ := c.SignInOf(c.signIn.Key, noon); fmt.Sprint(signedIn.Groups, signedIn.Ignored) != "[Dev] [/a b]" {
		t.Errorf("got %q and %q", signedIn.Groups, signedIn.Ignored)
	}
	if _, err := c.SignInOf(c.signIn.Key, c.signIn.Lapses); err == nil {
		t.Error("it holds without a refresh")
	}
	c.editIssuer("refresh", "false")
	if _, err := c.SignInOf(c.signIn.Key, c.signIn.Lapses); err != nil {
		t.Errorf("with refresh: false: %v", err)
	}
}

func TestAnEditOfTheIssuerDecidesItsSignInsAgain(t *testing.T) {
	for refusal, change := range map[string][]string{
		"do not meet require":     {"require", "!claims.staff"},
		"now gives the name ann":  {"user", "claims.name.lowerAscii()"},
		"which is reserved":       {"user", `"Link-east"`},
		"gives an unusable name":  {"user", `"*"`},
		"no grant allows":         {"groups", `["other"]`},
		"the session ended":       {"session", "30m"},
		"of corp has changed":     {"url", "https://elsewhere.example"},
		"client_id or audience":   {"client_id", "other"},
		"the issuer corp is inva": {"session", "soon"},
	} {
		c := newCompany(devGrant)
		expect(t, c.dial(), allowed)
		c.editIssuer(change...)
		expect(t, c.dial(), refusal)
	}
	c := newCompany(devGrant)
	c.SetIssuer("corp", nil, func(string) {})
	expect(t, c.dial(), "the issuer corp no longer exists")
}

func TestASignInTakesAListedNameOnlyByConsent(t *testing.T) {
	for want, data := range map[string][]string{
		"is listed in keys":   {UserKey, "Ann"},
		"listed in keys, whi": {UserKey, "ann", IssuersKey, "corp"},
		"does not name corp":  {UserKey, "Ann", IssuersKey, "other"},
		"in issuers":          {UserKey, "Ann", IssuersKey, "corp", "mistake", "yes"},
		allowed:               {UserKey, "Ann", IssuersKey, "[other, corp]"},
	} {
		c := newCompany(devGrant)
		c.authorize("keys", append(data, AuthorizedKeysKey, line("laptop"))...)
		expect(t, c.dial(), want)
	}
	c := newCompany(devGrant + "\n\"group:temp\": {deny: [web:80]}")
	c.authorize("keys", UserKey, "Ann", IssuersKey, "corp", GroupsKey, "temp", AuthorizedKeysKey, line("laptop"))
	expect(t, c.dial(), "denied by grants")
}

func TestRestrictionsHoldOverASignInInAnyLetterCase(t *testing.T) {
	for _, subject := range []string{"Ann", "ann", "ANN", "group:Dev", "group:dev", "group:DEV"} {
		for restriction, refusal := range map[string]string{"locked: true": "is locked by rule", "deny: [web:80]": "denied by rule"} {
			c := newCompany(devGrant)
			var touched []string
			entries, _ := ParseAllows(document("rule", AllowsKey, fmt.Sprintf("%q: {%s}", subject, restriction)), AllowsOptions{})
			c.SetAllows("rule", entries, func(name string) { touched = append(touched, name) })
			expect(t, c.dial(), refusal)
			if !slices.ContainsFunc(append(c.SignInGroups("Ann"), "Ann"), func(name string) bool { return slices.Contains(touched, name) }) {
				t.Errorf("%s touches only %q", subject, touched)
			}
			c.SetAllows("rule", nil, func(string) {})
			expect(t, c.dial(), allowed)
		}
	}
	c := newCompany(devGrant)
	c.authorize("revoked", RevokedKeysKey, line("ann"))
	expect(t, c.dial(), "is revoked")
	expect(t, newCompany(`ann: {dial: [web:80]}`).dial(), noGrantForAnn)
}

const noGrantForAnn = "no grant allows Ann"

func TestMeIsSpecialOnlyWithAnIssuerAndWithoutSuchAUser(t *testing.T) {
	c := newCompany("")
	if withUsers().IsMe(Me) || !c.IsMe(Me) || c.IsMe("Ann") {
		t.Error("me must be special exactly where an issuer exists")
	}
	if c.authorize("me", UserKey, Me, AuthorizedKeysKey, line("me")); c.IsMe(Me) {
		t.Error("me is special beside a user of that name")
	}
}

func TestWhoGetsThePortal(t *testing.T) {
	c := newCompany(`granted: {dial: [postern:80]}` + "\n" + `wide: {dial: ["*:*"]}`)
	for user, options := range map[string]string{"granted": "", "wide": "", "link-east": "", "narrow": `permitopen="web:80" `} {
		c.authorize(user, UserKey, user, AuthorizedKeysKey, options+line("ann"))
	}
	hasPortal := func(user string) bool { return c.HasPortal(Login{User: user, Fingerprint: c.signIn.Key}, noon) }
	for user, want := range map[string]bool{"Ann": true, "wide": true, "granted": false, "link-east": false, "narrow": false} {
		if hasPortal(user) != want {
			t.Errorf("%s: got %t", user, !want)
		}
	}
	c.signIn.Job = true
	if c.SetSignIn("record", &c.signIn, func(string) {}); hasPortal("Ann") {
		t.Error("a job has the portal")
	}
}

func TestARefreshTouchesItsUserOnlyIfAccessChanges(t *testing.T) {
	for claims, want := range map[string]bool{
		`{"name": "Ann", "groups": ["Dev"], "staff": true, "iat": 2}`: false,
		`{"name": "Ann", "groups": [], "staff": true}`:                true,
		`{"name": "Ann", "groups": ["Dev"], "staff": false}`:          true,
	} {
		c, touched := newCompany(devGrant), false
		c.signIn.Claims, c.signIn.Lapses = json.RawMessage(claims), noon.Add(time.Hour)
		if c.SetSignIn("record", &c.signIn, func(string) { touched = true }); touched != want {
			t.Errorf("%s: touched = %t", claims, touched)
		}
	}
}
