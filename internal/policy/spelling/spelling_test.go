package spelling_test

import (
	"testing"

	"github.com/postern-dev/postern/internal/policy/spelling"
)

func TestAShortWordIsSuggestedMoreReadilyThanItIsAssumed(t *testing.T) {
	known := []string{"deny", "locked"}
	for _, c := range []struct{ word, nearest, misspelt string }{
		{"Deny", "deny", "deny"}, {"dney", "deny", "deny"}, {"lokced", "locked", "locked"}, {"env", "deny", ""}, {"note", "", ""},
	} {
		nearest, misspelt := spelling.Nearest(c.word, known), spelling.Misspelt(c.word, known)
		if nearest != c.nearest || misspelt != c.misspelt {
			t.Errorf("%s: got %q and %q, want %q and %q", c.word, nearest, misspelt, c.nearest, c.misspelt)
		}
	}
}
