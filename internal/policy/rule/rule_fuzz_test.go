package rule

import (
	"slices"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

var fuzzedPin = "SHA256:" + strings.Repeat("+", 42) + "A"

func FuzzARuleIsPinnedAndReadsBackFromItsFragment(f *testing.F) {
	for _, seed := range []string{
		`- {bind: [":10001"], proxy: ["db:5432|db2:5432", "ssh://west@east:2222?host_key=` + fuzzedPin + `", [socks5://u:p@a, http://b]]}`,
		`[{"bind": ["ssh://:2223?authenticate=true"], "proxy": ["-"]}]`, "bind: unix:///sockets/a\nproxy: [tcp://a:1]",
		`- {bind: [":1", "ssh://u@h"], proxy: ["cmd:sh"]}`,
	} {
		f.Add(seed)
	}
	parse := func(text string) ([]Fragment, []configmap.Problem) {
		return Parse(configmap.Document{Name: "fuzzed", Values: []configmap.Value{{Key: TunnelKey, Text: text}}}, &Options{SocketDir: "/sockets"})
	}
	f.Fuzz(func(t *testing.T, text string) {
		fragments, _ := parse(text)
		for _, fragment := range fragments {
			r := fragment.Rule
			for _, route := range r.Routes() {
				if len(route) > (configmap.Limits{}).OrDefaults().Hops ||
					slices.ContainsFunc(route, func(h Hop) bool { return h.Scheme == SSH && h.Trusts("SHA256:other") }) {
					t.Fatalf("%s is too long, or not pinned", route)
				}
			}
			for _, local := range slices.Concat(r.Bind.Local(), r.Proxy.Local()) {
				if err := local.CheckUnder("/sockets"); err != nil {
					t.Fatal(err)
				}
			}
			if again, problems := parse(string(fragment.JSON)); len(again) != 1 || again[0].Rule.ID() != r.ID() {
				t.Fatalf("%s does not read back from %s: %v", r, fragment.JSON, problems)
			}
		}
	})
}

func FuzzAHopReadsBackFromItsNameAndPins(f *testing.F) {
	for _, seed := range []string{
		"SSH://a%40b@[fd00::1]?host_key=" + fuzzedPin + "%3D&target_hub=east", "socks5://user:secret@proxy", "http://Proxy.:8080/",
		"ssh://u@h?identity_file=/x", "nc:h", "wss://token:secret@h/a%20b",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		hop, err := parseHop(text, &Options{})
		if err != nil {
			return
		}
		if (hop.Scheme == SSH) != (len(hop.Pins) > 0) {
			t.Fatalf("%s has the pins %q", hop, hop.Pins)
		}
		if hop.IsWebSocket() {
			if again, err := parseHop(hop.URL(), &Options{}); err != nil || (Route{again}).ID() != (Route{hop}).ID() {
				t.Fatalf("%#v reads back from its URL as %#v (%v)", hop, again, err)
			}
			hop.User = "" // its name leaves that out
		}
		written := hop.String()
		if hop.Scheme == SSH {
			written += "?host_key=" + strings.Join(hop.Pins, "&host_key=")
		}
		again, err := parseHop(written, &Options{})
		if err != nil || again.Password != "" || again.User != hop.User || again.Address != hop.Address || !slices.Equal(again.Pins, hop.Pins) {
			t.Fatalf("%#v reads back as %#v (%v)", hop, again, err)
		}
	})
}
