package httpfacts

import (
	"os/exec"
	"strings"
	"testing"
)

func TestTheExtensionPackageIsItsOnlyImportFromPostern(t *testing.T) {
	const module = "github.com/postern-dev/postern/"
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{join .Imports " "}}`).Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range strings.Fields(string(out)) {
		if strings.HasPrefix(name, module) && name != module+"controllers/extension" {
			t.Errorf("imports %s, which other extensions cannot", name)
		}
	}
}

func TestAPolicysMistakeNamesItsKey(t *testing.T) {
	for _, c := range []struct{ key, value, want string }{
		{"url", "file:///roster", "url: must start with https://"},
		{"intervall", "1m", "intervall: unknown data key"},
		{"interval", "60", `interval: "60" is not a time`},
		{"timeout", "-1s", `timeout: "-1s" is not a time`},
		{"valid_for", "90s", "valid_for: must be at least twice"},
		{"facts", "bdy.users", "facts: column 1"},
	} {
		data := map[string]string{"url": "https://example.com"}
		data[c.key] = c.value
		if _, err := parsePolicy(data); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestAnOriginIsTheSchemeTheHostAndThePort(t *testing.T) {
	for text, same := range map[string]bool{
		"https://API.example.com:443/a?b": true, "http://api.example.com": false, "https://api.example.com:8443": false,
		"https://api.example.com.example.org": false, "https://api.example.com@example.org": false,
	} {
		if u, _ := parseURL(text); (originOf(u) == "https://api.example.com") != same {
			t.Errorf("%s has the origin %s", text, originOf(u))
		}
	}
}
