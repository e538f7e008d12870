package testbed

import (
	"crypto/ed25519"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

// Key is a user's or an authority's key, for the Go client and for stock ones.
type Key struct {
	// Signer presents the certificate, if the key has one.
	Signer ssh.Signer
	// Path is the private key's file. A certificate is in Path-cert.pub, where ssh looks for it.
	Path string
	// Line is the public key as a line of authorized_keys.
	Line string
	// Fingerprint is that of the public key, as SHA256:...
	Fingerprint string
}

// NewKey returns a new ed25519 key.
func NewKey(t testing.TB) Key {
	t.Helper()
	_, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	must(t, err)
	return LoadKey(t, TempFile(t, "key", string(pem.EncodeToMemory(block))))
}

// Keygen returns a key that ssh-keygen made with args, such as -t rsa.
func Keygen(t testing.TB, args ...string) Key {
	t.Helper()
	path := filepath.Join(t.TempDir(), "key")
	MustRun(t, Command(Program(t, "ssh-keygen"), append([]string{"-q", "-N", "", "-f", path}, args...)...))
	return LoadKey(t, path)
}

// LoadKey reads a private key from a file.
func LoadKey(t testing.TB, path string) Key {
	t.Helper()
	signer, err := ssh.ParsePrivateKey([]byte(ReadFile(t, path)))
	must(t, err)
	return Key{
		Signer:      signer,
		Path:        path,
		Line:        strings.TrimSpace(string(ssh.MarshalAuthorizedKey(signer.PublicKey()))),
		Fingerprint: ssh.FingerprintSHA256(signer.PublicKey()),
	}
}

// Certify returns a new key with a certificate that ssh-keygen signed with k and args, such as
// -n alice -V +1h.
func (k Key) Certify(t testing.TB, args ...string) Key {
	t.Helper()
	key := NewKey(t)
	must(t, os.WriteFile(key.Path+".pub", []byte(key.Line+"\n"), 0o600))
	args = append([]string{"-q", "-s", k.Path, "-I", t.Name()}, args...)
	MustRun(t, Command(Program(t, "ssh-keygen"), append(args, key.Path+".pub")...))
	certificate, _, _, _, err := ssh.ParseAuthorizedKey([]byte(ReadFile(t, key.Path+"-cert.pub")))
	must(t, err)
	key.Signer, err = ssh.NewCertSigner(certificate.(*ssh.Certificate), key.Signer)
	must(t, err)
	return key
}
