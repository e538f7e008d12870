package lint

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

var now = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func document(kind configmap.Kind, keysAndValues ...string) configmap.Document {
	doc := configmap.Document{Labels: map[string]string{"kind": string(kind)}}
	for pair := range slices.Chunk(keysAndValues, 2) {
		doc.Values = append(doc.Values, configmap.Value{Key: pair[0], Text: pair[1]})
	}
	return doc
}

var aliceKeys = document(configmap.Authorized, "user", "alice", "groups", "dba",
	"authorized_keys", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIqI4910CfGV/VLbLTy6XXLKZwm/HZQSG/N0iAG0D29c")

var anyoneByCA = document(configmap.Authorized, "user", "*",
	"authorized_keys", "cert-authority ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIqI4910CfGV/VLbLTy6XXLKZwm/HZQSG/N0iAG0D29c")

func allows(text string) configmap.Document { return document(configmap.Allows, "allows", text) }

func tunnel(bind, proxy string) configmap.Document {
	return document(configmap.Rules, "tunnel", fmt.Sprintf("[{bind: [%q], proxy: [%q]}]", bind, proxy))
}

// read names the documents a, b, c, ...
func read(t *testing.T, docs ...configmap.Document) *catalog.Catalog {
	t.Helper()
	for i := range docs {
		docs[i].Name = string(rune('a' + i))
	}
	c := catalog.Read(docs, configmap.Settings{LabelKey: "kind", ImportNamespaces: []string{"*"}})
	for _, item := range c.Items {
		if configmap.Invalid(item.Problems) {
			t.Fatal(item.Problems)
		}
	}
	return c
}

// assertOnly expects one problem that contains part or, if part is empty, none.
func assertOnly(t *testing.T, problems []configmap.Problem, part string) {
	t.Helper()
	if len(problems) != min(len(part), 1) || part != "" && !strings.Contains(problems[0].String(), part) {
		t.Errorf("got %q, want %q", problems, part)
	}
}

func TestProblemsBetweenConfigMaps(t *testing.T) {
	type docs = []configmap.Document
	imported := document(configmap.Service, "import_service_name", "db", "ports", "[{port: 5432, targetPort: 10001}]")
	for name, c := range map[string]struct {
		docs docs
		want string
	}{
		"no problem":          {docs{aliceKeys, allows("alice: {dial: [db:1]}"), imported, tunnel(":10001", "db:1")}, ""},
		"no key":              {docs{aliceKeys, allows("bob: {dial: [db:1]}")}, "bob: bob has no key"},
		"no key, in a part":   {docs{allows("bob: {dial: [db:1]}")}, "warning: bob has no key"},
		"a lock needs no key": {docs{aliceKeys, allows("bob: {locked: true}")}, ""},
		"a misspelt lock": {
			docs{aliceKeys, allows("alcie: {locked: true}")}, "warning: alcie has no key, so this restricts nobody (did you mean alice?)",
		},
		"a deny in capitals": {docs{aliceKeys, allows("Alice: {deny: [db:1]}")}, "did you mean alice?"},
		"misspelt, beside a CA": {
			docs{anyoneByCA, allows("alice: {dial: [db:1]}"), allows("alcie: {locked: true}")},
			"warning: nothing else names alcie (did you mean alice?)",
		},
		"a lock on a CA's user": {
			docs{anyoneByCA, allows("alice: {dial: [db:1]}\nalina: {dial: [db:1]}"), allows("alina: {locked: true}")}, "",
		},
		"a misspelt group's deny": {docs{aliceKeys, allows("group:dab: {deny: [db:1]}")}, "warning: no key belongs"},
		"a group with no prefix":  {docs{aliceKeys, allows("dba: {deny: [db:1]}")}, "write group:dba"},
		"an empty group":          {docs{aliceKeys, allows("group:ops: {dial: [db:1]}")}, "warning: no key belongs"},
		"expired":                 {docs{aliceKeys, allows("alice: {dial: [db:1], expires: 2027-01-01T00:00:00Z}")}, "the grant expired"},
		"her deny by name": {
			docs{aliceKeys, allows("alice: {deny: [db:1]}"), allows(`group:dba: {dial: ["*:1"]}`)}, "that grant is in c",
		},
		"her group's deny": {
			docs{aliceKeys, allows("group:dba: {deny: [db:1]}"), allows(`alice: {dial: ["*:1"]}`)}, "that grant is in c",
		},
		"one port":                {docs{tunnel(":1", "db:1"), tunnel("127.0.0.1:1", "web:1")}, "b: tunnel: two rules listen"},
		"one port, two spellings": {docs{tunnel("0.0.0.0:1", "db:1"), tunnel("127.0.0.1:1", "web:1")}, "two rules listen"},
		"two interfaces":          {docs{tunnel("127.0.0.1:1", "db:1"), tunnel("127.0.0.2:1", "web:1")}, ""},
		"one rule, twice":         {docs{tunnel(":1", "db:1"), tunnel(":1", "db:1")}, ""},
		"an import with no rule":  {docs{imported, tunnel(":10002", "db:1")}, "ports: no rule serves targetPort 10001"},
		"an import from loopback": {docs{imported, tunnel("127.0.0.1:10001", "db:1")}, "no rule serves"},
		"an import from a peer":   {docs{imported, aliceKeys, allows(`alice: {listen: [":10001"]}`)}, ""},
		"a peer with a range":     {docs{imported, aliceKeys, allows(`alice: {listen: [":10000-10009"]}`)}, "no rule serves"},
		"a peer on loopback":      {docs{imported, aliceKeys, allows(`alice: {listen: [localhost:10001]}`)}, "no rule serves"},
	} {
		t.Run(name, func(t *testing.T) { assertOnly(t, Across(read(t, c.docs...), now), c.want) })
	}
}

func TestAssertions(t *testing.T) {
	c := read(t, aliceKeys, allows(`alice: {dial: [db:1, 10.0.0.0/8:2], listen: [":9000"], expires: 2028-01-01T00:00:00Z}`))
	for text, want := range map[string]string{
		"- {user: alice, allow: [db:1], deny: [db:3]}":            "",
		"user: alice\nallow: db:1":                                "",
		`- {user: alice, action: listen, allow: [":9000"]}`:       "",
		"- {user: alice, at: 2028-01-01T00:00:00Z, deny: [db:1]}": "",
		"- {user: alice, resolves_to: 10.0.0.1, allow: [web:2]}":  "",
		"- {user: mallory, deny: [db:1]}":                         "",
		"- {user: alcie, deny: [db:1]}":                           "did you mean alice",
		"- {user: alice, allow: [db:3]}":                          "line 1: alice should be allowed to dial db:3, but no grant",
		"- {user: alice, deny: [db:1]}":                           `but b grants "db:1" to alice`,
		"- {user: alice, deny: [web:2]}":                          "give resolves_to",
		"- {user: alice, alow: [db:1]}":                           "unknown field",
		"- {user: alice, deny: [db]}":                             "has no port",
		"- {user: alice, deny: [db: 1]}":                          "no space after the colon",
		"- {user: alice, from: office, deny: [db:3]}":             "is not an IP address",
		"- {user: alice, deny: [db:3], deny: [db:1]}":             "line 1",
		"- {user: alice, deny: [db:3]}\n---\n- {user: alice}":     "line 3: expected an assertion",
		"# to do": "holds no assertion",
	} {
		_, problems := Assert(c, "access.yaml", text, catalog.Question{At: now})
		assertOnly(t, problems, want)
	}
}
