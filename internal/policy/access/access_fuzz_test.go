package access

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

func FuzzAllowsGrantsOnlyWhatItListsAndLiftsNoRestriction(f *testing.F) {
	for _, seed := range []string{
		`alice: {dial: [postgres:5432, "*.staging.svc:*", 10.2.0.0/16:80-90], listen: [":9000", unix:///sockets/a], deny: [10.2.0.7:*]}`,
		"alice: &a\n  dial: ['*:*']\n  expires: 2028-01-01T00:00:00Z\n  when: user != 'bob'\nbob: *a\ngroup:dba: {locked: yes}",
		`{"alice": {"direct-tcpip": {"default": true, "blocks": ["web:80"]}}}`, "alice: {deny: [web}", "deny: [web:80]\n---\nbob: {dail: x}",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		table := withUsers("alice", "bob").allow("limits", "alice: {deny: [postgres:5432]}\nbob: {locked: true}").allow("fuzzed", text)
		if table.ask("alice", key("alice"), "postgres:5432").Allowed() || table.ask("bob", key("bob"), "login").Allowed() {
			t.Fatal("it lifts a restriction of another ConfigMap")
		}
		if table.ask("alice", key("bob"), "login").Allowed() {
			t.Fatal("it admits a key")
		}
		if table.SetAllows("fuzzed", nil, func(string) {}); !table.ask("alice", key("alice"), "login").Allowed() ||
			table.ask("alice", key("alice"), "web:80").Allowed() {
			t.Fatal("something of it outlasts it")
		}

		doc := document("fuzzed", AllowsKey, text)
		sound, problems := ParseAllows(doc, AllowsOptions{SocketDir: "/sockets"})
		for _, entry := range sound {
			if entry.Unreadable && !configmap.Invalid(problems) {
				t.Fatalf("%s is locked without a word", entry.Subject)
			}
			for _, action := range []Action{Dial, Listen} {
				for _, pattern := range entry.Grants(action) {
					if pattern.path != "" && !strings.HasPrefix(pattern.path, "/sockets/") {
						t.Fatalf("%q lies outside the socket folder", pattern.Text)
					}
				}
			}
		}
		doc.Fault = "in doubt"
		doubted, _ := ParseAllows(doc, AllowsOptions{SocketDir: "/sockets"})
		if slices.ContainsFunc(doubted, func(e *Entry) bool { return len(e.Dial)+len(e.Listen) > 0 }) {
			t.Fatal("a document that is in doubt grants")
		}
		for _, entry := range sound {
			if !slices.ContainsFunc(doubted, func(e *Entry) bool {
				return e.Subject == entry.Subject && (e.Locked || !entry.Locked && len(e.Deny) >= len(entry.Deny))
			}) && (entry.Locked || entry.Deny != nil) {
				t.Fatalf("doubt lifts a restriction of %s", entry.Subject)
			}
		}
	})
}

func FuzzAuthorizedAdmitsOnlyKeysThatItHolds(f *testing.F) {
	f.Add("alice", "dba, ops", line("alice")+" laptop\r\n# note\nbad", "")
	f.Add("*", "", "cert-authority "+line("ca"), line("holder"))
	f.Add("alice", "[a", "-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA\n"+line("alice"), "SHA256:short")
	f.Add("alice", "", line("leaked"), "")
	f.Fuzz(func(t *testing.T, user, groups, keys, revoked string) {
		fields := []string{UserKey, user, GroupsKey, groups, AuthorizedKeysKey, keys, RevokedKeysKey, revoked}
		authorized, problems := ParseAuthorized(document("fuzzed", fields...))
		for _, k := range authorized.Keys {
			if k.User == AnyUser && !k.Authority || k.User != AnyUser && CheckName(k.User) != nil || !strings.Contains(user, k.User) {
				t.Fatalf("line %d admits %q", k.Line, k.User)
			}
			// What revoked_keys could not find, it could not revoke.
			if !slices.Contains(fingerprintsIn(keys), k.Fingerprint) {
				t.Fatalf("line %d admits %s, which is not found in the text", k.Line, k.Fingerprint)
			}
		}
		if authorized.Locked != nil && !configmap.Invalid(problems) {
			t.Fatalf("%v are locked without a word", authorized.Locked)
		}
		table := withUsers().authorize("revocations", RevokedKeysKey, line("leaked")).authorize("fuzzed", fields...)
		if table.ask("alice", key("leaked"), "login").Allowed() || table.ask("alice", key("stranger"), "login").Allowed() {
			t.Fatal("it admits a key that is revoked or not listed")
		}
	})
}

func FuzzKeyOptionsOnlyNarrow(f *testing.F) {
	for _, seed := range []string{
		`restrict,port-forwarding,permitopen="postgres:5432",permitlisten="9000"`, `from="192.0.2.0/24,!192.0.2.1?",expiry-time="20280101Z"`,
		`cert-authority,principals="alice,bob"`, `command="echo \"a,b\"",no-pty`, `permitopen="*:*"`, `tunnel="0"`, `from=`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, options string) {
		if strings.ContainsAny(options, "\r\n") {
			return
		}
		with := func(options string) *fixture {
			return withUsers().authorize("key", UserKey, "alice", AuthorizedKeysKey, options+" "+line("alice")).
				allow("grant", `alice: {dial: [postgres:5432], listen: [":9000"]}`)
		}
		plain, narrowed := with(""), with(options)
		_, err := ParseKeyLine(strings.TrimSpace(options + " " + line("alice")))
		for _, what := range []string{"login", "postgres:5432", "web:80", "localhost:22", "listen :9000", "listen :9001"} {
			if narrowed.ask("alice", key("alice"), what).Allowed() && (err != nil || !plain.ask("alice", key("alice"), what).Allowed()) {
				t.Fatalf("the options allow %s (%v)", what, err)
			}
		}
	})
}

func FuzzFactsAreRefusedAloudOrHoldForALimitedTime(f *testing.F) {
	f.Add("users: [alice, no, 007]\nn: 1e999", "2027-01-16T00:00:00Z")
	f.Add("a: &a [1]\nb: *a\nb: !x", `"2027-01-16T00:00+01:00"`)
	f.Add("[]", "9999-12-31T23:59:59Z")
	f.Add("", "")
	f.Fuzz(func(t *testing.T, text, until string) {
		fact, problems := ParseFacts(document("facts-x", FactsKey, text, ValidUntilKey, until), DefaultFactsLifetime, noon)
		switch {
		case fact == nil && !configmap.Invalid(problems):
			t.Fatal("refused without a word")
		case fact == nil:
		case !json.Valid(fact.JSON):
			t.Fatalf("not JSON: %s", fact.JSON)
		case fact.ValidUntil.Sub(fact.ValidFrom) > DefaultFactsLifetime+time.Minute:
			t.Fatalf("it holds from %s until %s", fact.ValidFrom, fact.ValidUntil)
		}
	})
}
