package rule_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/rule"
)

var (
	pinA, pinB = "SHA256:" + strings.Repeat("+", 42) + "A", "SHA256:" + strings.Repeat("/", 42) + "A"
	options    = rule.Options{SocketDir: "/sockets", IdentityFiles: []string{"/key"}, HubPins: map[string][]string{"east": {pinB}}}
)

// parse reads PIN as a host_key parameter.
func parse(text string) ([]rule.Fragment, []configmap.Problem) {
	text = strings.ReplaceAll(text, "PIN", "host_key="+pinA)
	return rule.Parse(configmap.Document{Name: "cm", Values: []configmap.Value{{Key: rule.TunnelKey, Text: text}}}, &options)
}

func parseOne(t *testing.T, text string) rule.Rule {
	t.Helper()
	fragments, problems := parse(text)
	if len(fragments) != 1 || problems != nil {
		t.Fatalf("%s: got %d rules and %v", text, len(fragments), problems)
	}
	return fragments[0].Rule
}

func over(hops ...string) string {
	return `{bind: ":1", proxy: ["db:2", "` + strings.Join(hops, `", "`) + `"]}`
}

func TestRuleIsReadAsPeopleWriteIt(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{`[{"bind": ["0.0.0.0:1"], "proxy": ["tcp://DB.:2"]}]`, ":1 -> db.:2"},
		{"\ufeff- bind: localhost:1\r\n  proxy: unix:///sockets/db\r\n", "127.0.0.1:1 -> unix:///sockets/db"},
		{`{bind: ":1", proxy: [["a:2 | b:2", "a:2"]]}`, ":1 -> a:2|b:2"},
		{`{bind: ["unix:///anywhere", "SSH://u@a?PIN"], proxy: "db:2"}`, "unix:///anywhere via ssh://u@a:22 -> db:2"},
		{`{bind: "ssh://:22?authenticate=false", proxy: "-"}`, ":22 -> SSH"},
		{
			over("ssh://u@[fd00::1]:2222/?PIN", "socks5://u:secret@b", "http://c"),
			":1 -> db:2 via ssh://u@[fd00::1]:2222 via socks5://u@b:1080 via http://c:80",
		},
		{over("ssh://u@a?PIN", "WSS://token:secret@A/", "http://c"), ":1 -> db:2 via ssh://u@a:22 via wss://a:443/ssh via http://c:80"},
		{`{bind: [":1", "ssh://u@a?PIN", "ws://b/Team%0A/ssh"], proxy: "db:2"}`, ":1 via ssh://u@a:22 via ws://b:80/Team%0A/ssh -> db:2"},
		{over("http://a|http://b", "http://c"), ":1 -> db:2 via http://a:80 via http://c:80 | http://b:80 via http://c:80"},
		{`{bind: [":1", "ssh://u@a?PIN|ssh://u@A:22?PIN"], proxy: "db:2"}`, ":1 via ssh://u@a:22 -> db:2"},
	} {
		if got := parseOne(t, c.text).String(); got != c.want {
			t.Errorf("%s:\ngot  %s\nwant %s", c.text, got, c.want)
		}
	}
}

func TestPinsComeFromTheHopOrElseFromItsHub(t *testing.T) {
	for query, want := range map[string][]string{
		"PIN=": {pinA},
		"host_key=" + strings.ReplaceAll(pinA, "+", "%2B"): {pinA},
		"host_key=" + pinB + "&PIN&PIN":                    {pinA, pinB},
		"target_hub=east&identity_file=/key":               {pinB},
		"PIN&target_hub=east":                              {pinA},
	} {
		if got := parseOne(t, over("ssh://u@a?"+query)).Proxy.Routes[0][0].Pins; !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", query, got, want)
		}
	}
}

func TestRulesHaveOneIDOnlyIfTheyDifferAtMostInTheirPins(t *testing.T) {
	id := func(hops ...string) string { return parseOne(t, over(hops...)).ID() }
	if id("ssh://u@a?PIN") != id("ssh://u@a:22?target_hub=east") {
		t.Error("the pins count")
	}
	if id("ssh://u@a?PIN") == id("ssh://v@a?PIN") || id("http://u:old@a") == id("http://u:new@a") {
		t.Error("the user or the password does not count")
	}
	for _, other := range []string{"wss://v@a", "wss://u:p@a", "wss://u@a/other", "ws://u@a:443"} {
		if id("ssh://u@a?PIN", "wss://u@a") == id("ssh://u@a?PIN", other) {
			t.Errorf("%s counts as wss://u@a", other)
		}
	}
}

func TestAMistakeInvalidatesOnlyItsRuleAndIsExplainedWithoutThePassword(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{`db:2`, "[1]: expected a mapping with bind and proxy"},
		{`{bind: ":1"}`, "[1].proxy: is missing"},
		{`{bind: ":1", proxi: "db:2"}`, "[1].proxi: unknown field"},
		{`{bind: ":1", bind: ":2", proxy: "db:2"}`, "[1]: bind: "},
		{`{bind: 1, proxy: "db:2"}`, `[1].bind[0]: "1" has no host`},
		{`{bind: "db:1", proxy: "db:2"}`, `[1].bind[0]: cannot listen on the name "db"`},
		{`{bind: "unix:///etc/x", proxy: "db:2"}`, `[1].bind[0]: socket "/etc/x" is not under the socket folder`},
		{`{bind: [":1", "http://a"], proxy: "db:2"}`, "[1].bind[1]: only an ssh hop can listen"},
		{`{bind: ":1", proxy: "-"}`, `[1].bind[0]: ":1" is not ssh://ADDRESS`},
		{`{bind: ":1", proxy: db}`, `[1].proxy[0]: "db" has no port (write db:PORT)`},
		{`{bind: ":1", proxy: ":2"}`, `[1].proxy[0]: ":2" has no host to dial`},
		{`{bind: ":1", proxy: [db: 2]}`, "[1].proxy[0]: found a mapping, expected an address, with no space after the colon"},
		{`{bind: ":1", proxy: ["http://u:secret@a", "db:2"]}`, "[1].proxy[0]: is a hop, but the address comes first"},
		{`{bind: ":1", proxy: ["unix:///x", "http://a"]}`, "[1].proxy[1]: only an ssh hop can reach a unix socket"},
		{over("cmd:secret"), "[1].proxy[1]: a cmd: hop would run a command"},
		{over("https://u:secret@a"), "[1].proxy[1]: a hop is ssh://"},
		{over("http://u:secret/@a"), "[1].proxy[1]: a hop is ssh://"},
		{over("http://a?secret"), "[1].proxy[1]: a http hop takes no parameters"},
		{over("wss://u:secret@a"), "[1].proxy: a ws or wss hop carries only SSH"},
		{over("wss://a", "ssh://u@a?PIN"), "[1].proxy: a ws or wss hop carries only SSH"},
		{over("ssh://u@a?PIN", "http://b", "wss://a"), "[1].proxy: a ws or wss hop carries only SSH"},
		{over("ssh://u@a?PIN", "wss://u:1/secret@a"), "[1].proxy[2]: a hop is ssh://"},
		{over("ssh://u@a?PIN", "wss://a?secret"), "[1].proxy[2]: a wss hop takes no parameters"},
		{over("ssh://a?PIN"), "[1].proxy[1]: the hop has no user (write ssh://USER@a:22)"},
		{over("ssh://u:secret@a?PIN"), "[1].proxy[1]: an ssh hop logs in with the gateway's key"},
		{over("ssh://u@a"), "[1].proxy[1]: the hop's host key is not pinned"},
		{over("ssh://u@a?target_hub=west"), "[1].proxy[1]: the hop's host key is not pinned"},
		{over("ssh://u@a?host_key=SHA256:short"), `[1].proxy[1]: host key "SHA256:short" is not a SHA256: fingerprint`},
		{over("ssh://u@a?hostkey=x"), `[1].proxy[1]: unknown parameter "hostkey"`},
		{over("ssh://u@a?PIN&identity_file=/etc/x"), `[1].proxy[1]: identity_file "/etc/x" is not one of`},
		{over(slices.Repeat([]string{"http://a"}, 9)...), "[1].proxy: has more than 8 hops"},
		{over(slices.Repeat([]string{"http://a|http://b"}, 7)...), "[1].proxy: its alternatives make more than 64 paths"},
	} {
		fragments, problems := parse("- {bind: ':9', proxy: 'db:9'}\n- " + c.text)
		got, want := fmt.Sprint(problems), "[cm: tunnel: line 2: "+c.want
		if len(fragments) != 1 || !strings.HasPrefix(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%s: %d rules\ngot  %s\nwant %s", c.text, len(fragments), got, want)
		}
	}
}
