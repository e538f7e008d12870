package condition

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/policy/yamltree"
)

var noon = time.Date(2027, 1, 15, 12, 0, 0, 0, time.UTC) // a Friday

// withFacts returns alice's request, with the YAML as facts.x for an hour.
func withFacts(t *testing.T, text string) Input {
	t.Helper()
	documents, err := yamltree.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	fact := NewFact(documents[0])
	fact.ValidUntil = noon.Add(time.Hour)
	return Input{
		User: "alice", Groups: []string{"dba"}, Fingerprint: "SHA256:abc", Source: netip.MustParseAddr("192.0.2.10"),
		Host: "db.prod.svc", Port: 5432, Action: "dial", Now: noon, Facts: new(Facts).With("x", fact),
	}
}

// judge returns "" if the condition compiles and holds, and otherwise why not.
func judge(text string, in Input) string {
	c, err := Compile(text)
	if err == nil {
		_, err = c.Holds(in)
	}
	if err != nil {
		return err.Error()
	}
	return ""
}

func expect(t *testing.T, in Input, want string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if got := judge(text, in); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%.200s\n got %q, want %q", text, got, want)
		}
	}
}

func TestAConditionSeesEveryVariableAndFunction(t *testing.T) {
	expect(t, withFacts(t,
		`{users: [bob, alice], ports: [5432], nets: [192.0.2.0/24], zone: Asia/Tokyo, lead: null, by: {alice: 1.0}, none: []}`), "",
		`user == "alice" && groups == ["dba"] && key.fingerprint == "SHA256:abc" && action == "dial"`,
		`target.host.endsWith(".prod.svc") && target.port == 5432 && now == timestamp("2027-01-15T12:00:00Z")`,
		`source.ip == "192.0.2.10" && ip(source.ip).family() == 4`,
		`cidr("192.0.2.0/24").containsIP(source.ip) && !cidr("fd00::/8").containsIP(ip(source.ip))`,
		`facts.x.nets.exists(n, cidr(n).containsIP(source.ip))`,
		`user in facts.x.users && !("eve" in facts["x"].users) && target.port in facts.x.ports && !(user in facts.x.none)`,
		`user in facts.x.by && facts.x.by[user] == 1 && facts.x.lead == null && facts.x.users != null`,
		`facts.x.?absent.orValue(true) && !has(facts.x.absent) && facts.x.users == ["bob", "alice"]`,
		`facts.x.users.map(u, u.upperAscii()).sort().join(",") == "ALICE,BOB" && size(facts.x.users + groups) == 3`,
		`target.host.split(".")[1] == "prod" && user.replace("a", "A").matches("^Al.*") && matches(user, "ice$")`,
		`sets.intersects(groups, ["dba", "sre"]) && "%s:%d".format([user, 1]) == "alice:1"`,
		`now.getHours() == 12 && now.getHours("Europe/Berlin") == 13 && now.getHours(facts.x.zone) == 21`,
		`(now + duration("4320h")).getHours("Europe/Berlin") == 14`,
		`now.getMinutes("+05:30") == 30 && now.getHours("-00:30") == 11 && now.getDayOfWeek("Pacific/Auckland") == 6`,
	)
}

func TestAMistakeIsToldWithItsColumn(t *testing.T) {
	for text, want := range map[string]string{
		` `:                                    "is empty",
		`user == usr`:                          "column 9: undeclared reference to 'usr'",
		`user = "a"`:                           "column 6: Syntax error",
		`target.port == "22"`:                  "column 13: found no matching overload",
		"true &&\n  nope":                      "line 2 of the expression, column 3",
		`user`:                                 "column 1: the condition gives string",
		`size(facts) > 0`:                      "column 6: a fact must be named in full",
		`facts[user].ok`:                       "column 1: a fact must be named in full",
		`!facts.?x.hasValue()`:                 "column 2: a fact must be named in full",
		`now.getHours("Berlin") > 8`:           `column 14: "Berlin" is not a time zone`,
		`now.getHours("Local") > 8`:            `column 14: "Local" is not a time zone`,
		`now.getHours("UTC+1:00") > 8`:         `column 14: "UTC+1:00" is not a time zone`,
		`now.getHours("") > 8`:                 `column 14: "" is not a time zone`,
		`cidr("10.0.0.0/33").containsIP(user)`: "column 6",
		`user.matches("(")`:                    "column 14",
		`user.matches(target.host)`:            "a pattern must be written out",
	} {
		expect(t, withFacts(t, `{}`), want, text)
	}
}

func TestAMissingOrStaleFactDeniesWhateverSurroundsIt(t *testing.T) {
	in := withFacts(t, `{banned: []}`)
	expect(t, in, "facts.y, which is missing", `facts.y.ok`, `!(user in facts.y.banned)`, `!has(facts.y)`, `true || facts.y.ok`,
		`!has(.facts.y)`)
	expect(t, in, "fact", `[{"a": 1}].all(facts, facts.a == 1 && !has(.facts.y))`, `[{"x": 1}].all(facts, !has(.facts.y))`)
	expect(t, in, "no such key: frozen", `!facts.x.frozen`)
	in.Now = noon.Add(time.Hour)
	expect(t, in, "went stale at 2027-01-15T13:00:00Z", `!(user in facts.x.banned)`)
}

func TestAWrongTypeDeniesUnderANegationToo(t *testing.T) {
	in := withFacts(t,
		`{frozen: "true", word: yes, none: null, names: [alice], people: [{name: alice}], ports: ["5432"], byPort: {5432: 1}, zone: Local}`)
	expect(t, in, "wrong type",
		`!facts.x.frozen`, `facts.x.frozen != true`, `facts.x.word != true`, `facts.x.none != true`, `user != facts.x.names`,
		`!(user in facts.x.frozen)`, `!(user in facts.x.people)`, `!(target.port in facts.x.ports)`, `!(target.port in facts.x.byPort)`,
		`!sets.intersects([user], facts.x.people)`)
	expect(t, in, "gives string", `facts.x.frozen`)
	expect(t, in, "not a time zone", `now.getHours(facts.x.zone) >= 0`)
}

func TestNoExpressionEscapesTheCostLimit(t *testing.T) {
	in := withFacts(t, fmt.Sprintf(`{text: %s, list: [%s]}`, strings.Repeat("a", 4000), strings.Repeat("1,", 3000)))
	doubled := func(step string) string { return "[dyn([1])]" + strings.Repeat(".map(a, "+step+")", 20) }
	expect(t, in, "too costly",
		`facts.x.list.all(a, facts.x.list.all(b, a == b))`,
		`facts.x.list.all(a, !(2 in facts.x.list))`,
		`facts.x.list.all(a, size(facts.x.text) > 0)`,
		`facts.x.text.replace("a", facts.x.text) != ""`,
		`facts.x.text.split("").join(facts.x.text) != ""`,
		`[facts.x.text]`+strings.Repeat(".map(a, a + a)", 12)+`.size() > 0`,
		doubled("a + a")+`.size() > 0`,
		doubled("[a, a]")+`.all(a, a == a)`,
		doubled("[a, a]")+`.all(a, a in [a])`,
		doubled("[a, a]")+`.all(a, "%s".format([a]) != "")`,
		doubled("[a, a]")+`.flatten(30).size() > 0`,
		`sets.contains(facts.x.list, facts.x.list)`,
		`lists.range(900000).size() > 0`,
		`!facts.x.text.matches("(a?){900}b")`,
		`facts.x.text.indexOf(facts.x.text + "b") < 0`,
	)
}

func TestALongRosterIsNotCostly(t *testing.T) {
	expect(t, withFacts(t, `{users: [`+strings.Repeat("bob,", 2*costLimit)+`alice]}`), "", `user in facts.x.users`,
		`!("eve" in facts.x.users)`)
}

func TestOneLoginsCostIsNotHeldAgainstAnother(t *testing.T) {
	const text = `source.ip == "192.0.2.11" || lists.range(900000).size() > 0`
	in := withFacts(t, `{}`)
	expect(t, in, "too costly", text)
	in.Source = netip.MustParseAddr("192.0.2.11")
	expect(t, in, "", text)
}

func TestAConditionSaysWhenToAskAgain(t *testing.T) {
	for text, want := range map[string]struct {
		again      time.Time
		readsClock bool
	}{
		`user == "alice"`:                     {},
		`facts.x.ok`:                          {noon.Add(time.Hour), false},
		`facts.x.ok && now.getHours() == 12`:  {noon.Add(time.Hour), true},
		`[1].all(now, .now.getHours() == 12)`: {readsClock: true},
	} {
		c, err := Compile(text)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := c.Holds(withFacts(t, `{ok: true}`)); err != nil || !again.Equal(want.again) || c.ReadsClock != want.readsClock {
			t.Errorf("%s: got %v, %t, %v; want %v", text, again, c.ReadsClock, err, want)
		}
	}
}

func TestEqualQuestionsShareOneEvaluation(t *testing.T) {
	c, err := compile(`user in facts.x.users && now.getHours() == 12`)
	if err != nil {
		t.Fatal(err)
	}
	in := withFacts(t, `{users: [alice]}`)
	for in.Port = range 100 {
		if _, err := c.Holds(in); err != nil {
			t.Fatal(err)
		}
	}
	if count := len(c.answers.byQuestion); count != 1 {
		t.Errorf("%d evaluations for requests that differ only in what the condition does not read", count)
	}
}

func TestAnAnswerIsNotSharedWithAQuestionThatDiffers(t *testing.T) {
	base := withFacts(t, `{ok: true}`)
	for text, change := range map[string]func(*Input){
		`user != "x"`:             func(in *Input) { in.User = "x" },
		`!("x" in groups)`:        func(in *Input) { in.Groups = []string{"x"} },
		`key.fingerprint != "x"`:  func(in *Input) { in.Fingerprint = "x" },
		`source.ip != "10.9.9.9"`: func(in *Input) { in.Source = netip.MustParseAddr("10.9.9.9") },
		`target.host != "x"`:      func(in *Input) { in.Host = "x" },
		`.target.port != 9`:       func(in *Input) { in.Port = 9 },
		`action != "x"`:           func(in *Input) { in.Action = "x" },
		`now.getSeconds() == 0`:   func(in *Input) { in.Now = in.Now.Add(time.Second) },
		`facts.x.ok`:              func(in *Input) { in.Facts = withFacts(t, `{ok: false}`).Facts },
	} {
		c, err := compile(text)
		if err != nil {
			t.Fatal(err)
		}
		other := base
		change(&other)
		_, first := c.Holds(base)
		if _, second := c.Holds(other); first != nil || !errors.Is(second, ErrFalse) {
			t.Errorf("%s: got %v and %v, want it to hold and then to be false", text, first, second)
		}
	}
}

func TestAnUnknownSourceDenies(t *testing.T) {
	in := withFacts(t, `{}`)
	in.Source = netip.Addr{}
	c, _ := Compile(`!cidr("10.0.0.0/8").containsIP(source.ip)`)
	if _, err := c.Holds(in); !errors.Is(err, ErrNoSource) {
		t.Errorf("got %v", err)
	}
}

func TestFactsKeepNamesThatYAMLWouldConvert(t *testing.T) {
	expect(t, withFacts(t, `{names: [no, 007, 2027-01-15, "1"], values: [1, 1.5, true, True, null]}`), "",
		`facts.x.names == ["no", "007", "2027-01-15", "1"]`, `facts.x.values == [1, 1.5, true, true, null]`)
}

func TestFactsMayBeAnyJSON(t *testing.T) {
	expect(t, withFacts(t,
		"{\n\t\"net\": \"10.0.0.0\\/8\",\n\t\"path\": \"a\\\\/b\", \"face\": \"\\ud83d\\ude00\", \"odd\": \"\x7f\u0085\"\n}"), "",
		`facts.x.net == "10.0.0.0/8" && facts.x.path == "a\\/b" && facts.x.face == "\U0001F600" && facts.x.odd == "\u007f\u0085"`)
}

func TestAQueryGivesTheSameBytesEachTimeAndKeepsWholeNumbers(t *testing.T) {
	variables, err := NewVariables([]byte(`{"body": {"by": {"e": 1, "d": 1, "c": 1, "b": 1, "a": 1}, "id": 9007199254740993, "port": 21}}`))
	if err != nil {
		t.Fatal(err)
	}
	query, err := NewQuery(`[body.by.map(k, k).join(), string(body.id), body.port + 1, body.by != "other type"]`, "body")
	if err != nil {
		t.Fatal(err)
	}
	for range 10 {
		if got, err := query.Run(variables); string(got) != `["abcde","9007199254740993",22,true]` {
			t.Fatalf("got %s, %v", got, err)
		}
	}
}
