package access

import (
	"crypto/ed25519"
	"slices"
	"strings"
	"testing"
)

func FuzzKeyFile(f *testing.F) {
	public, line, inPEM := formsOf(f, make(ed25519.PublicKey, ed25519.PublicKeySize))
	f.Add(line + "\n" + inPEM)
	f.Add(rfc4716Block(public, "Comment: a\\\nb\n"))
	f.Fuzz(func(t *testing.T, text string) {
		lines, err := ParseKeyFile(text)
		if err != nil {
			return
		}
		if stored, err := ParseKeyLines(strings.Join(lines, "\n")); err != nil || !slices.Equal(stored, lines) {
			t.Errorf("a gateway reads %q as %q, %v", lines, stored, err)
		}
	})
}
