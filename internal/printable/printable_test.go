package printable_test

import (
	"testing"

	"github.com/postern-dev/postern/internal/printable"
)

func TestControlCharactersAreEscapedAndOthersKept(t *testing.T) {
	for text, want := range map[string]string{
		"zoë o'neil": "zoë o'neil", "a\nb": `a\nb`, "\x1b[2J": `\x1b[2J`, "\u009b": `\u009b`, "\u202eab": `\u202eab`,
	} {
		if got := printable.String(text); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
