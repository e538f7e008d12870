package access

import (
	"os"
	"regexp"
	"testing"
)

func TestTheDocumentedRecipesCompileAndGrant(t *testing.T) {
	page, err := os.ReadFile("../../../docs/conditions.md")
	if err != nil {
		t.Fatal(err)
	}
	f := withUsers().allow("recipes", string(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1]))
	f.authorize("alice", UserKey, "alice", GroupsKey, "sre finance contractors dev support", AuthorizedKeysKey, line("alice"))
	for name, facts := range map[string]string{"oncall": "users: [alice]", "release": "frozen: true",
		"tickets": "hosts: {alice: [shop.prod.svc]}"} {
		f.know("facts-"+name, FactsKey, facts, ValidUntilKey, "2027-01-16T00:00:00Z")
	}
	f.expectProblem(t, "")
	for _, target := range []string{"postgres:5432", "ledger:443", "a.b.staging.svc:80", "deploy:443", "shop.prod.svc:443"} {
		if verdict := f.ask("alice", key("alice"), target); verdict.Reason != "" || verdict.Condition == "" {
			t.Errorf("%s: %+v", target, verdict)
		}
	}
	expect(t, f.ask("alice", key("alice"), "bank.prod.svc:443"), "is false")
}
