package lint

import (
	"testing"

	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func issuerWith(keysAndValues ...string) configmap.Document {
	return document(configmap.Issuer, append(keysAndValues, "url", "https://login.example", "require", "true")...)
}

var corp = issuerWith("client_id", "postern", "groups", "claims.groups")

func TestProblemsWithIssuers(t *testing.T) {
	type docs = []configmap.Document
	shared := func(name string) configmap.Document {
		return document(configmap.Authorized, "user", "bob", "issuers", name)
	}
	for name, c := range map[string]struct {
		docs docs
		want string
	}{
		"a provider's names":  {docs{corp, aliceKeys, allows("bob: {dial: [db:1]}\ngroup:ops: {dial: [db:1]}")}, ""},
		"a reserved name":     {docs{corp, aliceKeys, allows("link-x: {dial: [db:1]}")}, "link-x has no key"},
		"a misspelt lock":     {docs{corp, aliceKeys, allows("alcie: {locked: true}")}, "nothing else names alcie"},
		"the same names":      {docs{corp, issuerWith("audience", "ci", "user", "claims.email")}, "a can give the same names"},
		"the same port":       {docs{corp, issuerWith("client_id", "x", "user", "claims.sub")}, "a has port 8400 too"},
		"another port":        {docs{corp, issuerWith("client_id", "x", "user", "claims.sub", "redirect_port", "8401")}, ""},
		"a client's audience": {docs{issuerWith("audience", "postern", "user", "claims.sub"), corp}, "is the client_id of b"},
		"a known issuer":      {docs{corp, shared("a")}, ""},
		"an unknown issuer":   {docs{corp, shared("x")}, `there is no issuer named "x"`},
	} {
		t.Run(name, func(t *testing.T) { assertOnly(t, Across(read(t, c.docs...), now), c.want) })
	}
}

func TestAssertionsSupposeASignIn(t *testing.T) {
	grants := allows(`
group:ops: {dial: [db:1], expires: 2030-01-01T00:00:00Z}
group:Interns: {deny: [db:1]}
deploy: {dial: [web:1]}
group:night: {dial: [cache:1], when: 'user == "bob"'}`)
	c := read(t, corp, aliceKeys, grants)
	for assertion, want := range map[string]string{
		"{user: bob, groups: [ops], allow: [db:1]}":         "",
		"{user: bob, groups: [ops, interns], deny: [db:1]}": "",
		"{user: bob, groups: [], deny: [db:1]}":             "",
		"{user: bob, deny: [vault:1]}":                      "",
		"{user: alice, deny: [db:1]}":                       "",
		"{user: alice, groups: [ops], deny: [db:1]}":        "",
		"{user: bob, groups: [ops], deny: [db:1]}":          "should not be allowed",
		"{user: bob, deny: [db:1]}":                         "if bob signs in with group:ops (give groups",
		"{user: deploy, deny: [web:1]}":                     "if deploy signs in (give groups",
		"{user: me, groups: [ops], allow: [db:1]}":          "me cannot sign in",
	} {
		_, problems := Assert(c, "file", assertion, catalog.Question{At: now})
		t.Run(assertion, func(t *testing.T) { assertOnly(t, problems, want) })
	}
	_, problems := Assert(read(t, grants), "file", "{user: bob, groups: [ops], deny: [db:1]}", catalog.Question{At: now})
	assertOnly(t, problems, "there is no valid issuer")

	q := catalog.Question{At: now}
	if err := q.SetTarget("cache:1", false); err != nil {
		t.Fatal(err)
	}
	if answers := c.WhoCan(q); len(answers) != 1 || answers[0].User != "*" || answers[0].Allowed {
		t.Errorf("a group whose condition reads the name gives %+v", answers)
	}
}
