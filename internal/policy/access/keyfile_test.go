package access

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

func pemBlock(label string, body []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: body}))
}

func rfc4716Block(public ssh.PublicKey, headers string) string {
	lines := strings.Split(pemBlock("X", public.Marshal()), "\n")
	return "---- BEGIN SSH2 PUBLIC KEY ----\n" + headers + strings.Join(lines[1:len(lines)-2], "\n") + "\n---- END SSH2 PUBLIC KEY ----\n"
}

func rsaOfBits(bits uint) *rsa.PublicKey {
	return &rsa.PublicKey{N: new(big.Int).SetBit(big.NewInt(1), int(bits-1), 1), E: 65537}
}

// formsOf returns a key in SSH's form, as a line, and in PEM.
func formsOf[Key any](t testing.TB, key Key) (public ssh.PublicKey, line, inPEM string) {
	t.Helper()
	public, err := ssh.NewPublicKey(key)
	if err != nil {
		t.Fatal(err)
	}
	der, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		t.Fatal(err)
	}
	return public, strings.TrimSpace(string(ssh.MarshalAuthorizedKey(public))), pemBlock("PUBLIC KEY", der)
}

func TestAKeyFileMayBeInAnyUsualFormat(t *testing.T) {
	curve, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	ed, edLine, edPEM := formsOf(t, make(ed25519.PublicKey, ed25519.PublicKeySize))
	_, rsaLine, rsaPEM := formsOf(t, rsaOfBits(2048))
	_, curveLine, curvePEM := formsOf(t, &curve.PublicKey)
	pkcs1 := pemBlock("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(rsaOfBits(2048)))
	for text, want := range map[string][]string{
		rfc4716Block(ed, ""): {edLine},
		rfc4716Block(ed, "Subject: nina\nComment: \"her \\\nlaptop\"\n"): {edLine + " her laptop"},
		edPEM + rsaPEM + curvePEM: {edLine, rsaLine, curveLine},
		pkcs1:                     {rsaLine},
		"# hers\n" + rsaLine + "\n" + edPEM + curveLine: {rsaLine, edLine, curveLine},
	} {
		for _, lineEnd := range []string{"\n", "\r\n", "\r", " \n\n\t"} {
			text := "\ufeff" + strings.ReplaceAll(text, "\n", lineEnd)
			if got, err := ParseKeyFile(text); err != nil || !slices.Equal(got, want) {
				t.Errorf("%q gives %q, %v", text, got, err)
			}
		}
	}
}

func TestAMistakeInAKeyFileIsNamedWithItsLine(t *testing.T) {
	_, _, good := formsOf(t, make(ed25519.PublicKey, ed25519.PublicKeySize))
	_, _, weak := formsOf(t, rsaOfBits(1024))
	cut, _, _ := strings.Cut(good, "-----END")
	for text, want := range map[string]string{
		cut:        "line 1: the public key has no END line",
		cut + good: "line 1: the public key has no END line",
		good + pemBlock("PUBLIC KEY", []byte("x")): "line 4: the public key is damaged",
		good + "Not Found":                         "line 4: not a public key",
		strings.ReplaceAll(good, "\n", " "):        "line 1: the public key's BEGIN line is damaged",
		weak:                                       "line 1: an RSA key of 1024 bits is too weak",
		pemBlock("CERTIFICATE", []byte("x")):       "X.509 certificate",
		pemBlock("PRIVATE KEY", []byte("x")):       "this is a private key",
	} {
		if _, err := ParseKeyFile(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}
