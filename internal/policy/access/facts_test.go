package access

import (
	"testing"
	"time"
)

func (f *fixture) know(name string, keysAndTexts ...string) *fixture {
	fact, problems := ParseFacts(document(name, keysAndTexts...), DefaultFactsLifetime, noon)
	f.SetFacts(name, fact, func(string) {})
	f.note(problems)
	return f
}

func TestFactsCountOnlyIfTheyAreWholeAndFresh(t *testing.T) {
	const soon, roster, missing = "2027-01-15T13:00:00Z", "users: [alice]", "missing or invalid"
	for name, c := range map[string]struct{ facts, until, problem, refusal string }{
		"YAML":            {roster, soon, "", allowed},
		"JSON":            {`{"users": ["alice"], "url": "https:\/\/example.com"}`, soon, "", allowed},
		"from Windows":    {"\ufeffusers:\r\n- alice\r\n", "\ufeff2027-01-15T14:00:00+01:00\r\n", "", allowed},
		"stale":           {roster, noon.Format(time.RFC3339), "", "went stale"},
		"too far ahead":   {roster, "2027-02-15T12:00:00Z", "is more than 168h", "too far ahead"},
		"no valid_until":  {roster, "", "valid_until: is missing", missing},
		"no zone":         {roster, "2027-01-16", "a time and a zone", missing},
		"no facts":        {"", soon, "facts: is missing", missing},
		"not YAML":        {"users: [alice", soon, "not valid YAML", missing},
		"a duplicate key": {roster + "\nusers: []", soon, "duplicate key", missing},
		"two documents":   {roster + "\n---\nusers: []", soon, "second YAML document", missing},
		"a tag":           {"users: [!alice]", soon, "YAML", missing},
	} {
		t.Run(name, func(t *testing.T) {
			f := withUsers("alice").allow("grant", "alice: {dial: [web:80], when: user in facts.on_call.users}")
			f.know("facts-on-call", FactsKey, c.facts, ValidUntilKey, c.until).expectProblem(t, c.problem)
			expect(t, f.ask("alice", key("alice"), "web:80"), c.refusal)
		})
	}
}

func TestAConditionNarrowsOnlyItsOwnGrants(t *testing.T) {
	f := withUsers("alice").allow("never", `alice: {dial: [web:80, postgres:1], deny: [web:22], when: "false"}`).allow("always",
		`alice: {dial: ["web:*"]}`)
	expect(t, f.ask("alice", key("alice"), "login"), allowed)
	expect(t, f.ask("alice", key("alice"), "web:80"), allowed)
	expect(t, f.ask("alice", key("alice"), "web:22"), "denied by never")
	expect(t, f.ask("alice", key("alice"), "postgres:1"), "the condition in never is false")
}

func TestAConditionSeesTheRequestInItsPlainSpelling(t *testing.T) {
	f := withUsers("alice").allow("grant",
		`alice: {dial: ["*:80"], listen: [":90"], when: 'action == "dial" && !(target.host in ["web", "10.2.0.7"]) || target.port == 90'}`)
	expect(t, f.ask("alice", key("alice"), "postgres:80"), allowed)
	expect(t, f.ask("alice", key("alice"), "listen :90"), allowed)
	for _, target := range []string{"WEB.:80", "[::ffff:10.2.0.7]:80"} {
		expect(t, f.ask("alice", key("alice"), target), "is false")
	}
}

func TestABrokenConditionIsTheCauseThatIsTold(t *testing.T) {
	f := withUsers("alice").allow("a", `alice: {dial: [web:80], when: "false"}`).allow("b",
		`alice: {dial: [web:80, 10.1.0.0/16:5432], when: facts.x.ok}`)
	expect(t, f.ask("alice", key("alice"), "web:80"), "needs facts.x")
	expect(t, f.ask("alice", key("alice"), "postgres:5432"), "needs facts.x")
}
