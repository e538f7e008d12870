package yamltree

import (
	"strings"
	"testing"
)

func TestTheTextThatAliasesAddIsLimited(t *testing.T) {
	long := strings.Repeat("a", 100_000)
	for name, text := range map[string]string{
		"items": "users: [&s " + long + strings.Repeat(", *s", 8000) + "]",
		"keys":  "- &s " + long + strings.Repeat("\n- {*s : 1}", 8000),
		"lists": "a: &a [&s " + long + strings.Repeat(", *s", 20) + "]\nb: [*a" + strings.Repeat(", *a", 20) + "]",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Cause, "aliases add more than 16 MiB") || err.Line == 0 {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := Parse("users: [&s " + long + strings.Repeat(", *s", 100) + "]"); err != nil {
		t.Errorf("within the limit: %v", err)
	}
}
