package access

import (
	"crypto/ed25519"
	"encoding/pem"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

// leakedForms returns one key in several forms, with its fingerprint.
func leakedForms() (fingerprint, line, private string) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	public, _ := ssh.NewPublicKey(key.Public())
	block, _ := ssh.MarshalPrivateKey(key, "")
	return ssh.FingerprintSHA256(public), strings.TrimSpace(string(ssh.MarshalAuthorizedKey(public))), string(pem.EncodeToMemory(block))
}

func TestFingerprintsOfReadsAKeyAsItWasPasted(t *testing.T) {
	fingerprint, line, private := leakedForms()
	for name, text := range map[string]string{
		"indented":         "  " + strings.ReplaceAll(private, "\n", "\n\n\t"),
		"both halves":      private + line,
		"known_hosts":      "@cert-authority *.example " + line,
		"another, quoted":  line + " replaces SHA256:" + strings.Repeat("A", 43),
		"lower-case label": "sha256:" + strings.TrimPrefix(fingerprint, "SHA256:") + "=",
	} {
		if got, err := FingerprintsOf(text); err != nil || !slices.Equal(got, []string{fingerprint}) {
			t.Errorf("%s: got %q and %v", name, got, err)
		}
	}
	for text, want := range map[string]string{
		private[:200]:                          "no END line",
		strings.ReplaceAll(private, "\n", " "): "lines joined",
		line + "\n" + line[:40]:                "line 2: not a key",
		fingerprint + "x":                      "fingerprint is damaged",
		"PuTTY-User-Key-File-3: ssh-ed25519":   "private key is damaged",
	} {
		if _, err := FingerprintsOf(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzFingerprintsOfGivesWhatRevokedKeysTakes(f *testing.F) {
	fingerprint, line, private := leakedForms()
	for _, seed := range []string{fingerprint, line, private, "PuTTY-User-Key-File-3: a\nPublic-Lines: 0\nPrivate-Lines: 0\nPrivate-MAC: 0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		found, _ := FingerprintsOf(text)
		if read := fingerprintsListed(strings.Join(found, "\n")); !slices.Equal(read, found) {
			t.Errorf("revoked_keys reads %q as %q", found, read)
		}
	})
}
