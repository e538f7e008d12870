package access

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

// withWideGrants returns a table in which alice, of the group dba, and bob reach web:80.
func withWideGrants() *fixture {
	return withUsers("alice", "bob").authorize("team", UserKey, "alice", GroupsKey, "dba").
		allow("wide", `{alice: {dial: [web:80]}, bob: {dial: [web:80]}}`)
}

func (f *fixture) expectOnlyAliceRefused(t *testing.T, refusal string) {
	t.Helper()
	expect(t, f.ask("alice", key("alice"), "web:80"), refusal)
	expect(t, f.ask("bob", key("bob"), "web:80"), allowed)
}

func TestARestrictionInTheWrongShapeLocksItsSubject(t *testing.T) {
	for _, text := range []string{
		"group:\n  dba:\n    deny: [web:80]",
		"locked: [alice]",
		"carol: {}\nlocked: [group:dba]",
		"disabled: carol, alice",
		"deny: {alice: [web:80]}",
		"deny: {alice: {dial: [web:80]}}",
		"user: alice\nlocked: true",
		"alice:\n  direct-tcpip:\nblocks: [web:80]",
		"alice:\ndirect-tcpip:\n  blocks: [web:80]",
		"alice:\n\u00a0\u00a0deny: [web:80]",
		"```yaml\nalice: {deny: [web:80]}\n```",
	} {
		t.Run(text, func(t *testing.T) {
			withWideGrants().allow("bad", text).expectOnlyAliceRefused(t, "cannot be read")
		})
	}
}

func TestAUserNamedLikeARestrictionLocksNobodyElse(t *testing.T) {
	for _, entry := range []string{"deny: {dial: [web:80]}", "denis:", "denis: [bob:22]", "sherlock: {dail: [bob:22]}"} {
		withWideGrants().allow("more", "alice: {}\n"+entry).expectOnlyAliceRefused(t, allowed)
	}
}

func TestAFieldThatSlippedOutToDataStillNarrows(t *testing.T) {
	for _, c := range []struct{ key, text, request, refusal string }{
		{"expires", "2020-01-01T00:00:00Z", "web:81", "no grant"},
		{"expires", "2020-01-01T00:00:00Z", "web:80", allowed},
		{"not_before", "2030-01-01T00:00:00Z", "web:81", "no grant"},
		{"deny", "[web:80]", "login", "cannot be read"},
		{"locked", "true", "login", "cannot be read"},
		{"direct-tcpip", "blocks: [web:80]", "login", "cannot be read"},
		{"readme", "Ask the database team.", "web:81", allowed},
	} {
		t.Run(c.key+" "+c.request, func(t *testing.T) {
			f := withWideGrants().allowFrom(document("bad", AllowsKey, "alice: {dial: [web:81]}", c.key, c.text))
			f.expectProblem(t, c.key+": unknown data key")
			expect(t, f.ask("alice", key("alice"), c.request), c.refusal)
			expect(t, f.ask("bob", key("bob"), "web:80"), allowed)
		})
	}
}

func TestARestrictionUnderAStrayKeyOfAllowsLocksThoseItNames(t *testing.T) {
	for _, data := range [][]string{
		{"locked", "alice"},
		{"alice", "locked: true"},
		{GroupsKey, "contractors", UserKey, "alice"},
		{RevokedKeysKey, line("alice"), UserKey, "alice"},
	} {
		t.Run(data[0], func(t *testing.T) {
			withWideGrants().allowFrom(document("bad", data...)).expectOnlyAliceRefused(t, "cannot be read")
		})
	}
}

func TestNoMistakeInAuthorizedLiftsARestriction(t *testing.T) {
	for name, c := range map[string]struct {
		data    []string
		refusal string
	}{
		"username":              {[]string{"username", "alice", GroupsKey, "temp"}, "denied"},
		"login":                 {[]string{"login", "alice\n", GroupsKey, "temp"}, "denied"},
		"users beside user":     {[]string{UserKey, "carol", "users", "dave, alice", GroupsKey, "temp"}, "denied"},
		"no user":               {[]string{GroupsKey, "temp", AuthorizedKeysKey, line("alice")}, "denied"},
		"username, bad revoked": {[]string{"username", "alice", RevokedKeysKey, "SHA256:cutshort"}, "cannot be read"},
		"second key cut short":  {[]string{UserKey, "alice", RevokedKeysKey, line("old") + " " + line("alice")[:40]}, "cannot be read"},
		"deny for a user":       {[]string{AllowsKey, "alice: {deny: [web:80]}"}, "cannot be read"},
		"deny for a group":      {[]string{AllowsKey, "group:dba: {deny: [web:80]}"}, "group:dba is locked"},
		"locked as a data key":  {[]string{UserKey, "alice", "locked", "true"}, "cannot be read"},
		"groups among the keys": {[]string{UserKey, "alice", AuthorizedKeysKey, line("alice") + "\ngroups: temp"}, "denied"},
		"revoked among the keys": {[]string{UserKey, "alice", AuthorizedKeysKey, line("new") + "\nrevoked_keys: |\n  " + line("alice")},
			"revoked"},
	} {
		t.Run(name, func(t *testing.T) {
			f := withWideGrants().allow("limits", "group:temp: {deny: [web:80]}").authorize("bad", c.data...)
			f.expectProblem(t, "bad: ")
			f.expectOnlyAliceRefused(t, c.refusal)
		})
	}
}

func TestRestrictionsForAnyUserFollowTheAuthority(t *testing.T) {
	ca := "cert-authority " + line("ca")
	for name, c := range map[string]struct {
		data    []string
		refusal string
	}{
		"valid":            {[]string{UserKey, "*", GroupsKey, "temp", AuthorizedKeysKey, ca}, "denied"},
		"stray key":        {[]string{UserKey, "*", GroupsKey, "temp", AuthorizedKeysKey, ca, "note", "x"}, "denied"},
		"bad option":       {[]string{UserKey, "*", GroupsKey, "temp", AuthorizedKeysKey, "tunnel," + ca}, "denied"},
		"misspelt keys":    {[]string{UserKey, "*", GroupsKey, "temp", "authorised_keys", ca}, "denied"},
		"misspelt user":    {[]string{"username", "*", GroupsKey, "temp", AuthorizedKeysKey, ca}, "denied"},
		"bad revoked line": {[]string{UserKey, "*", AuthorizedKeysKey, ca, RevokedKeysKey, "SHA256:cutshort"}, "cannot be read"},
		"another CA": {[]string{UserKey, "*", GroupsKey, "temp", AuthorizedKeysKey, "# " + ca + "\ncert-authority " + line("other")},
			allowed},
	} {
		t.Run(name, func(t *testing.T) {
			f := withWideGrants().allow("limits", "group:temp: {deny: [web:80]}").
				authorize("ca", UserKey, "*", AuthorizedKeysKey, ca).authorize("second", c.data...)
			expect(t, f.ask("alice", certify(t, nil, "alice"), "web:80"), c.refusal)
			expect(t, f.ask("alice", key("alice"), "web:80"), allowed)

			f.SetAuthorized("second", nil, func(string) {})
			expect(t, f.ask("alice", certify(t, nil, "alice"), "web:80"), allowed)
		})
	}
}

func TestALockFromAuthorizedTouchesThoseItBinds(t *testing.T) {
	for want, data := range map[string][]string{
		"alice": {AllowsKey, "group:dba: {locked: true}"},
		AnyUser: {UserKey, "*", AuthorizedKeysKey, "cert-authority " + line("ca"), RevokedKeysKey, "cutshort"},
	} {
		authorized, _ := ParseAuthorized(document("bad", data...))
		var touched []string
		withWideGrants().SetAuthorized("bad", authorized, func(user string) { touched = append(touched, user) })
		if !slices.Contains(touched, want) || slices.Contains(touched, "bob") {
			t.Errorf("touched %v, want %s and not bob", touched, want)
		}
	}
}

func TestSalvageKeepsUpRestrictions(t *testing.T) {
	salvage := func(f *fixture, text string) *fixture {
		docs := Salvage("broken.yaml", text, "not YAML")
		authorized, _ := ParseAuthorized(docs[configmap.Authorized])
		f.SetAuthorized("broken.yaml", authorized, func(string) {})
		return f.allowFrom(docs[configmap.Allows])
	}
	for text, refusal := range map[string]string{
		"user: alice\ngroups: temp":                          "cannot be read",
		"user: |\n  alice\ngroups: temp":                     "cannot be read",
		"user: >- # who\r\n  alice\r\ngroups: temp":          "cannot be read",
		"username: alice\ngroups: temp":                      "cannot be read",
		`{"allows": "carol: {}\nalice:\n  deny: [web:80]\n"`: "cannot be read",
		"revoked_keys: |\n  " + line("alice"):                "revoked",
		"user: alice\nauthorized_keys: " + line("alice"):     allowed,
	} {
		t.Run(text, func(t *testing.T) { salvage(withWideGrants(), text).expectOnlyAliceRefused(t, refusal) })
	}
	t.Run("any user", func(t *testing.T) {
		ca := "cert-authority " + line("ca")
		f := salvage(withWideGrants().authorize("ca", UserKey, "*", AuthorizedKeysKey, ca), "user: '*'\ngroups: temp\nauthorized_keys: "+ca)
		expect(t, f.ask("alice", certify(t, nil, "alice"), "login"), "broken.yaml")
		f.expectOnlyAliceRefused(t, allowed)
	})
}

func TestAKeyFoldedIntoACommentIsWarnedOf(t *testing.T) {
	withUsers().authorize("lost", RevokedKeysKey, "# stolen laptop "+ssh.FingerprintSHA256(key("alice"))).
		expectProblem(t, "lost: revoked_keys: line 1: warning: a key in a comment is not revoked")
	withUsers().authorize("keys", UserKey, "alice", AuthorizedKeysKey, line("alice")+" laptop "+line("work")).
		expectProblem(t, "keys: authorized_keys: line 1: warning: the second key")
}

func TestKeysFoldedOntoOneLineAreAllRevoked(t *testing.T) {
	f := withWideGrants().authorize("lost", RevokedKeysKey, line("old")+" # laptop "+line("alice"))
	f.expectProblem(t, "")
	f.expectOnlyAliceRefused(t, "revoked")
}

func TestWhatPastingLeavesBehindIsNamed(t *testing.T) {
	for text, cause := range map[string]string{
		"```yaml\nalice: {}\n```":                     "Markdown fence",
		"alice:\n\u00a0\u00a0dial: [web:80]":          "line 2: U+00A0",
		"alice:\n\u00a0 dial:\n\u00a0 - web:80\nb: c": "U+00A0",
	} {
		withUsers().allow("grant", text).expectProblem(t, cause)
	}
	for text, cause := range map[string]string{
		"```\n" + line("alice") + "\n```":                "Markdown fence",
		strings.ReplaceAll(line("alice"), " ", "\u00a0"): "U+00A0",
	} {
		withUsers().authorize("keys", UserKey, "alice", AuthorizedKeysKey, text).expectProblem(t, cause)
	}
}

func TestAGuessAtAMisspellingLocksNobodyButTheEntrysSubject(t *testing.T) {
	for _, user := range []string{"ken", "ben", "tony", "jenny", "denny", "denis", "sherlock", "lock"} {
		for _, entry := range []string{"{dial: [db:5432], note: approved by alice}", "{dial: [db:5432], by: {alice: {env: prod}}}"} {
			withWideGrants().allow("more", user+": "+entry).expectOnlyAliceRefused(t, allowed)
		}
	}
	for key, text := range map[string]string{
		"env": "dba", "ken": "alice", "denny": "alice", "clock": "alice", "readme": "Ask alice before you deny anyone.",
	} {
		f := withWideGrants().allowFrom(document("more", AllowsKey, "alice: {dial: [web:81]}", key, text))
		f.authorize("carol", UserKey, "carol", key, text).expectOnlyAliceRefused(t, allowed)
	}
	f := withWideGrants().allowFrom(document("more", AllowsKey, "alice: {dial: [web:81]}", "env", "prod"))
	expect(t, f.ask("alice", key("alice"), "web:81"), allowed)

	for _, field := range []string{"denny", "deyn", "lokced", "denylist"} {
		withWideGrants().allow("bad", "alice: {"+field+": [bob]}").expectOnlyAliceRefused(t, "cannot be read")
	}
}

func TestEveryLockIsReportedWithItsSubject(t *testing.T) {
	for _, data := range [][]string{
		{AllowsKey, "locked: [alice]"},
		{AllowsKey, "alice:\n  dial: [web:80]\ndeny: [web:81]"},
		{AllowsKey, "alice: {deny: [web:80"},
		{AllowsKey, "bob: {x: {alice: {deny: [web:80]}}}"},
		{AllowsKey, "alice: {}", "locked", "true"},
		{"notes", "alice: {deny: [web]}"},
	} {
		f := withWideGrants().allowFrom(document("bad", data...))
		expect(t, f.ask("alice", key("alice"), "login"), "cannot be read")
		if !slices.ContainsFunc(f.problems, func(p string) bool { return strings.Contains(p, "alice") && strings.Contains(p, "locked until") }) {
			t.Errorf("%q: no problem says that alice is locked: %q", data, f.problems)
		}
	}
	withWideGrants().authorize("bad", AllowsKey, "alice: {deny: [web:80]}").expectProblem(t, "can be read: 80, alice")
}

func TestAnInvalidConfigMapDoesNotMultiplyItsNames(t *testing.T) {
	var names []string
	for i := range 1000 {
		names = append(names, "n"+strconv.Itoa(i))
	}
	text := strings.Join(names, " ")
	authorized, _ := ParseAuthorized(document("bad", UserKey, text, GroupsKey, text))
	if len(authorized.Members) > 0 || len(authorized.Locked) != len(names) {
		t.Errorf("%d members and %d locks, want each user locked once", len(authorized.Members), len(authorized.Locked))
	}
	entries, _ := ParseAllows(document("bad", AllowsKey, "deny\n--- "+strings.Join(names, "\n--- ")), AllowsOptions{})
	if len(entries) > 3*len(names) {
		t.Errorf("%d entries for %d names", len(entries), len(names))
	}
}
