package access

import (
	"encoding/pem"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

func TestABadEntryGrantsNothingAndSparesTheOthers(t *testing.T) {
	for entry, problem := range map[string]string{
		`dial: [web:80, postgres]`:                   `bad: allows: line 1: alice.dial[1]: "postgres" has no port (write postgres:5432)`,
		`dial: [web:80, postgres: 5432]`:             "no space after the colon",
		`dial: [web:80, "10.2.*:80"]`:                "write a range",
		`dial: [web:80, 10.2.0.7/16:80]`:             "ambiguous",
		`dial: [web:80, web:9-1]`:                    "backwards",
		`dial: [web:80, "fd00::1:22"]`:               "too many colons",
		`dial: [web:80, "http://web:80"]`:            "scheme",
		`dial: [web:80, unix:///etc/docker.sock]`:    "not under the socket folder",
		`dial: [web:80], listen: [example.com:80]`:   "cannot listen on the name",
		`dial: [web:80], dail: [web:81]`:             "did you mean dial?",
		`dial: [web:80], dial: [web:81]`:             "duplicate key",
		`dial: [web:80], expires: 2030-01-31`:        "a time and a zone",
		`dial: [web:80], expires: 01/02/2030`:        "a time and a zone",
		`dial: [web:80], expires: null`:              "found nothing",
		`dial: [web:80], expire: 2030-01-31T00:00Z`:  "did you mean expires?",
		`dial: [web:80], when: "maybe"`:              "alice.when",
		`dial: [web:80], when: !facts.x.frozen null`: "alice.when",
		`dial: [! web:80]`:                           "tag",
		`dial: [&a ! web:80]`:                        "tag",
		`dial: !not [web:80]`:                        "tag",
	} {
		t.Run(entry, func(t *testing.T) {
			f := withUsers("alice", "bob").allow("bad", "alice: {"+entry+"}\nbob: {dial: [web:80]}").allow("other", `alice: {dial: [web:443]}`)
			f.expectProblem(t, problem)
			expect(t, f.ask("alice", key("alice"), "web:80"), "no grant")
			expect(t, f.ask("alice", key("alice"), "web:443"), allowed)
			expect(t, f.ask("bob", key("bob"), "web:80"), allowed)
		})
	}
}

func TestNoMistakeLiftsARestriction(t *testing.T) {
	for text, refusal := range map[string]string{
		"alice: {dail: [x:1], deny: [web:80]}":                                    "denied",
		"alice: {deny: [web:80], expires: 2020-01-01T00:00:00Z}":                  "denied",
		"alice: {deny: [web:80]}\nalice: {}":                                      "denied",
		"alice: {deny: [web:80], deny: []}":                                       "denied",
		"carol: {}\n---\nalice: {deny: [web:80]}":                                 "denied",
		"carol: &x {deny: [web:80]}\nalice: *x":                                   "denied",
		"carol: &x {deny: [web:80]}\nalice: {<<: *x}":                             "cannot be read",
		"alice: {deny: [web]}":                                                    "cannot be read",
		"alice: {deny: {web: 80}}":                                                "cannot be read",
		"alice: {denny: [web:80]}":                                                "cannot be read",
		"alice: {Deny: [web:80]}":                                                 "cannot be read",
		"alice: {lock: true}":                                                     "cannot be read",
		"alice: {locked: maybe}":                                                  "cannot be read",
		"alice:\n  locked:":                                                       "cannot be read",
		"alice: locked":                                                           "cannot be read",
		"alice:\n- deny: [web:80]":                                                "cannot be read",
		"alice:\n  dial: [x:1]\ndeny: [web:80]":                                   "cannot be read",
		"alice:\n  dial:\n    deny: [web:80]":                                     "cannot be read",
		"carol:\n  dial: [x:1]\n  alice:\n    locked: true":                       "cannot be read",
		"alice: {direct-tcpip: {block: [web:80]}}":                                "cannot be read",
		"alice: {direct_tcpip: {blocks: [web:80]}}":                               "cannot be read",
		"alice:\n  deny: [web:80":                                                 "cannot be read",
		"alice:\n\tdeny: [web:80]":                                                "cannot be read",
		"group:dba:\n  deny: [*.svc:80]":                                          "cannot be read",
		"- alice: {locked: true}":                                                 "cannot be read",
		"alice, carol: {locked: true}":                                            "cannot be read",
		"Group:dba: {locked: true}":                                               "cannot be read",
		"a: &a [[[[[[[[[[[[[[[[[[[[*a]]]]]]]]]]]]]]]]]]]]\nalice: {locked: true}": "cannot be read",
	} {
		t.Run(text, func(t *testing.T) {
			f := withUsers("alice", "bob").authorize("team", UserKey, "alice", GroupsKey, "dba").
				allow("wide", `{alice: {dial: [web:80]}, bob: {dial: [web:80]}}`).allow("bad", text)
			expect(t, f.ask("alice", key("alice"), "web:80"), refusal)
			expect(t, f.ask("bob", key("bob"), "web:80"), allowed)
		})
	}
}

func TestAnExpiryThatSlippedLeftVoidsTheEntryAbove(t *testing.T) {
	f := withUsers("alice").allow("bad", "alice:\n  dial: [web:80]\nexpires: 2020-01-01T00:00:00Z")
	f.expectProblem(t, "indent it under alice")
	expect(t, f.ask("alice", key("alice"), "web:80"), "no grant")
}

func TestAMisspeltDataKeyGrantsNothingAndStillRestricts(t *testing.T) {
	f := withUsers("alice", "bob").allowFrom(document("bad", "allow", `{alice: {dial: [web:80]}, bob: {locked: true}}`))
	f.expectProblem(t, "bad: allow: unknown data key (did you mean allows?)")
	expect(t, f.ask("alice", key("alice"), "web:80"), "no grant")
	expect(t, f.ask("bob", key("bob"), "login"), "locked")

	f = withUsers("alice", "bob").allow("contractors", `"group:temp": {locked: true}`).
		authorize("a", UserKey, "alice", "group", "temp").authorize("b", "revoked_key", line("bob"))
	expect(t, f.ask("alice", key("alice"), "login"), "group:temp is locked")
	expect(t, f.ask("bob", key("bob"), "login"), "revoked")
}

func TestAnUnreadableRevocationLocksItsUser(t *testing.T) {
	f := withUsers("alice").authorize("lost", UserKey, "alice", RevokedKeysKey, "SHA256:cutshort")
	f.expectProblem(t, "lost: revoked_keys: line 1:")
	expect(t, f.ask("alice", key("alice"), "login"), "cannot be read")
}

func TestKeysAreLiteralText(t *testing.T) {
	f := withUsers("no", "007", "null").allow("grant", "no: {dial: [web:80]}\n007: {dial: [web:80]}\nnull: {dial: [web:80]}")
	for _, user := range []string{"no", "007", "null"} {
		expect(t, f.ask(user, key(user), "web:80"), allowed)
	}
}

func TestOrdinaryVariationChangesNothing(t *testing.T) {
	for _, allows := range []string{
		"\ufeffgroup:dba:\r\n  dial:\r\n  - web:80\r\n", "---\n# note\n\ngroup:dba:\n    dial: web:80  \n---\n",
		`{"group:dba": {"dial": [" TCP://WEB:80 "]}}`,
	} {
		for _, groups := range []string{"dba", " ops,dba,\r\n", "ops dba", `["ops", "dba"]`, "- ops\n- dba # on call\n"} {
			f := withUsers().allow("grant", allows).authorize("keys", UserKey, "alice\r\n", GroupsKey, groups,
				AuthorizedKeysKey, "\ufeff# laptop\r\n\r\n  "+strings.ReplaceAll(line("alice"), " ", "\t")+" a comment \r\n")
			f.expectProblem(t, "")
			expect(t, f.ask("alice", key("alice"), "web:80"), allowed)
		}
	}
}

func TestABadKeyLineIsReportedOnceAndNeverQuoted(t *testing.T) {
	const secret = "c2VjcmV0c2VjcmV0c2VjcmV0"
	for text, problem := range map[string]string{
		string(pem.EncodeToMemory(&pem.Block{Type: "OPENSSH PRIVATE KEY", Bytes: []byte("secretsecretsecret")})):  "this is a private key",
		"PuTTY-User-Key-File-3: ssh-ed25519\nEncryption: none\nPrivate-Lines: 1\n" + secret + "\nPrivate-MAC: 00": "PuTTY private key",
		"---- BEGIN SSH2 PUBLIC KEY ----\nComment: \"x\"\n" + secret + "\n---- END SSH2 PUBLIC KEY ----":          "ssh-keygen -i",
		line("bob")[:40]: "cut or wrapped",
		string(ssh.MarshalAuthorizedKey(certify(t, nil, "alice"))): "this is a certificate",
		`tunnel="0" ` + line("bob"):                                `option "tunnel"`,
	} {
		f := withUsers().authorize("keys", UserKey, "alice", AuthorizedKeysKey, "# keys\n"+text+"\n"+line("alice"))
		f.expectProblem(t, "keys: authorized_keys: line 2: ")
		f.expectProblem(t, problem)
		if len(f.problems) != 1 || strings.Contains(f.problems[0], secret) {
			t.Errorf("want one problem that keeps the secret, got %q", f.problems)
		}
		expect(t, f.ask("alice", key("alice"), "login"), allowed)
	}
}

func TestAnyUserTakesOnlyAuthorities(t *testing.T) {
	f := withUsers().authorize("keys", UserKey, "*", AuthorizedKeysKey, line("alice"))
	f.expectProblem(t, "only cert-authority")
	expect(t, f.ask("alice", key("alice"), "login"), "not authorized")
}

func TestADenyByNameBesideAWiderGrantWarns(t *testing.T) {
	withUsers().allow("grant", `alice: {dial: [10.0.0.0/8:*], deny: [postgres:5432]}`).expectProblem(t, "warning")
	withUsers().allow("grant", `alice: {dial: [10.0.0.0/8:80], deny: [postgres:5432]}`).expectProblem(t, "")
}

func TestProblemsAreOnePrintableLine(t *testing.T) {
	f := withUsers().allow("grant", `alice: {"x\e[2J\ny": 1}`)
	f.expectProblem(t, `alice.x\x1b[2J\ny: unknown field`)
}
