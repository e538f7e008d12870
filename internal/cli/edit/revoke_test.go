package edit

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/access"
)

func TestRevokeEditsOnlyTheUsersEntry(t *testing.T) {
	const bob = "# on call\nbob:\n    dial: [ db:5432,  web:80 ]   # until May\n\n"
	for name, c := range map[string]struct{ text, target, want string }{
		"first entry": {"# the team\nalice:\n  dial: [db:5432]\n\n" + bob, "", "# the team\n\n" + bob},
		"last entry":  {bob + "alice:\n  dial:\n  # why\n  - db:5432\n# the end", "", bob + "# the end"},
		"only entry":  {"# the team\nalice: {dial: [db:5432]}", "", ""},
		"one target": {
			"alice:\n  dial:\n    - db:5432\n    - web:80 # staging\n" + bob, "DB.:5432", "alice:\n  dial:\n    - web:80 # staging\n" + bob,
		},
		"a range": {
			"alice:\n  dial:\n    - 10.2.0.7:22\n    - 10.3.0.7:22\n", "10.2.0.0/16:*", "alice:\n  dial:\n    - 10.3.0.7:22\n",
		},
		"a listener": {"alice:\n  dial: db:9000\n  listen: 0.0.0.0:9000\n", ":9000", "alice:\n  dial: db:9000\n"},
		"deny": {
			"alice:\n  dial: db:5432\n  deny: vault:8200\n  expires: 2030-01-01T00:00:00Z\n", "", "alice:\n  deny: vault:8200\n",
		},
		"locked": {"alice: {dial: [db:5432], locked: true}\n", "", "alice: {locked: true}\n"},
		"indented": {
			"  alice:\n    dial: db:5432\n    locked: true\n  bob: {}\n", "", "  alice:\n    locked: true\n  bob: {}\n",
		},
		"CRLF and BOM": {
			"\ufeffalice:\r\n  dial: db:5432\r\n  locked: true\r\nbob: {}\r\n", "", "alice:\r\n  locked: true\r\nbob: {}\r\n",
		},
		"similar names": {
			"alice2: {dial: db:1}\ngroup:alice: {dial: db:1}\nalice: {dial: db:1}\n", "", "alice2: {dial: db:1}\ngroup:alice: {dial: db:1}\n",
		},
		"invalid": {"alice: {dial: [db]}\nbob: {dial: [web]}\n", "", "bob: {dial: [web]}\n"},

		"her anchor": {"alice: &dev\n  dial: db:5432\nbob: *dev\n", "", "bob:\n  dial: db:5432\n"},
		"her alias": {
			"bob: &dev\n  dial: db:5432\nalice: *dev\ncarol: *dev\n", "", "bob: &dev\n  dial: db:5432\ncarol: *dev\n",
		},
		"shared list": {
			"bob:\n  dial: &dev\n  - db:1\n  - web:1\nalice:\n  dial: *dev\n", "db:1",
			"bob:\n  dial: &dev\n  - db:1\n  - web:1\nalice:\n  dial:\n    - web:1\n",
		},
		"aliased deny": {"alice:\n  dial: &x db:1\nbob:\n  deny: *x\n", "", "bob:\n  deny: db:1\n"},

		"JSON": {`{"alice":{"dial":["db:1"]},"bob":{"dial":["db:1"]}}`, "", `{"bob":{"dial":["db:1"]}}`},
		"indented JSON": {
			"{\n\t\"alice\": {\"dial\": [\"db:1\"], \"locked\": true}\n}\n", "", "{\n  \"alice\": {\n    \"locked\": true\n  }\n}\n",
		},

		"ferry's allows": {
			`{"alice":{"direct-tcpip":{"allows":["db:1"],"blocks":["web:1"]},"tcpip-forward":{}}}`, "",
			`{"alice":{"direct-tcpip":{"blocks":["web:1"]}}}`,
		},
		"ferry's default": {`{"alice":{"direct-tcpip":{"allows":["db:1"],"default":true}}}`, "db:1", ""},
		"ferry's socket": {
			`{"alice":{"direct-streamlocal":{"allows":["/run/postern/sockets/a"]}}}`, "unix:///run/postern/sockets/a", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := draftOf(allows("team", c.text))
			revocation := Revocation{Subject: alice}
			if c.target != "" {
				revocation.Targets = []string{c.target}
			}
			succeed(t, d.Revoke(revocation))
			if got := d.dataOf("team")[access.AllowsKey]; got != c.want || d.Skipped != nil {
				t.Errorf("got %q, want %q; skipped: %q", got, c.want, d.Skipped)
			}
		})
	}
}

func TestRevokeSaysWhatItLeaves(t *testing.T) {
	type configMaps = []*corev1.ConfigMap
	keys := authorized("keys", "alice", "dba", keyLine(1))
	const shared = "alice: {dial: [db:1, web:1]}\nbob: {dial: [db:1]}"
	for name, c := range map[string]struct {
		has             configMaps
		targets, groups []string
		note, skipped   string
	}{
		"nothing":        {has: configMaps{keys, allows("team", shared)}},
		"a later target": {has: configMaps{keys, allows("a", `alice: {dial: ["*:1"]}`)}, targets: []string{"db:1", "*:1"}},
		"a wider grant": {
			has: configMaps{keys, allows("a", `alice: {dial: ["*:1"]}`)}, targets: []string{"db:1"}, note: "can still dial *:1, which a grants",
		},
		"a group": {
			has: configMaps{keys, allows("a", "group:dba: {dial: [db:1]}")}, targets: []string{"db:1"}, note: "a grants to group:dba",
		},
		"a range": {
			has: configMaps{keys, allows("a", "alice: {dial: [10.0.0.0/8:1]}")}, targets: []string{"db:1"}, note: "resolves into 10.0.0.0/8:1",
		},
		"a CA": {
			has: configMaps{keys, authorized("ca", "*", "", "cert-authority "+keyLine(2))}, note: "can still log in, through ca",
		},
		"a CA's group": {
			has: configMaps{authorized("ca", "*", "dba", "cert-authority "+keyLine(2))}, groups: []string{"dba"},
			note: "still puts alice in group:dba",
		},
		"her key, as another": {
			has: configMaps{keys, authorized("ci", "deploy", "", keyLine(1))}, note: "still logs in as deploy, through ci",
		},
		"a misspelt name": {has: configMaps{authorized("keys", "Alice", "", keyLine(1))}, note: "did you mean Alice"},
		"unparsable text": {has: configMaps{allows("a", "alice: {dial: [db:1")}, note: "a is invalid and names alice"},
		"an invalid member": {
			has: configMaps{authorized("keys", "alice", "dba, o/ps", keyLine(1))}, groups: []string{"dba"}, note: "keys is invalid and names alice",
		},
		"a mistaken label": {
			has: configMaps{labelled("a", "allow", map[string]string{"allows": shared})}, note: "a is invalid and names alice",
		},
		"immutable, shared": {has: configMaps{immutable(allows("a", shared))}, note: "postern lock", skipped: "a is immutable"},
		"immutable, hers": {
			has: configMaps{keys, immutable(allows("a", "alice: {dial: [db:1, web:1]}"))}, targets: []string{"db:1", "web:1"},
		},
		"immutable membership": {
			has: configMaps{immutable(keys.DeepCopy())}, groups: []string{"dba"}, note: "postern lock", skipped: "keys is immutable",
		},
		"the edit would fix another's grant": {
			has:  configMaps{allows("a", "bob: {dial: [db:1]}\nalice: {dial: [db:1]}\ndeny: [db:1]")},
			note: "a is invalid", skipped: "a cannot be edited",
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := draftOf(c.has...)
			succeed(t, d.Revoke(Revocation{Subject: alice, Targets: c.targets, Groups: c.groups}))
			assertNoted(t, d.Notes, c.note)
			assertNoted(t, d.Skipped, c.skipped)
		})
	}
}

func TestRevokeNeverLeavesAGrantWithoutAWarning(t *testing.T) {
	for _, text := range []string{
		`{"alice": {"dial": ["10.0.0.0\/8:1"]}, "bob": {}}`,
		"alice:\n\tdial: [db:1]\nbob: {}",
		"alice: {dial: [db:1]}\n---\n",
		"---\nalice: {dial: [db:1]}\nbob: {}\n...\n",
		"? alice\n: {dial: [db:1]}\n? bob\n: {}",
		"bob: {}\ralice: {dial: [db:1]}\r",
		"\" alice\": {dial: [db:1]}",
		"alice: {<<: {dial: [db:1]}}",
	} {
		d := draftOf(allows("a", text))
		succeed(t, d.Revoke(Revocation{Subject: alice}))
		if strings.Contains(d.dataOf("a")[access.AllowsKey], "dial") && !strings.Contains(strings.Join(d.Notes, "\n"), "a is invalid") {
			t.Errorf("%q is left with no warning", text)
		}
	}
}

func TestRevokeRefusesWhatCouldMatchNothing(t *testing.T) {
	for _, r := range []Revocation{
		{Subject: alice, Groups: []string{"group:dba"}},
		{Subject: alice, Groups: []string{}},
		{Subject: alice, Targets: []string{"postgres"}},
		{Subject: access.Subject{Name: "dba", Group: true}, Groups: []string{"ops"}},
	} {
		if draftOf().Revoke(r) == nil {
			t.Errorf("%+v is accepted", r)
		}
	}
}
