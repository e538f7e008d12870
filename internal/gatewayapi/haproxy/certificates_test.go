//go:build unix

package haproxy

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

func (r *rig) ecdsaKey() crypto.Signer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	r.must(err)
	return key
}

func (r *rig) rsaKey() crypto.Signer {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	r.must(err)
	return key
}

// certificate is self-signed, for a listener's hostname. The label is its subject's organization.
func (r *rig) certificate(hostname, label string, key crypto.Signer, names ...string) Certificate {
	template := &x509.Certificate{Subject: pkix.Name{Organization: []string{label}}, DNSNames: names, NotAfter: time.Now().Add(time.Hour)}
	return Certificate{Hostname: hostname, Names: names, PEM: r.sign(template, key, key)}
}

// sign gives the issuer the subject's own name.
func (r *rig) sign(template *x509.Certificate, key, issuer crypto.Signer) string {
	leaf, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), issuer)
	r.must(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	r.must(err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf})) +
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
}

func TestANameGetsTheCertificateOfItsOwnListener(t *testing.T) {
	r := newRig(t)
	ecdsaKey, rsaKey := r.ecdsaKey(), r.rsaKey()
	many := []string{"second.test", "*.more.test", "shop.more.test"}
	for i := range 2500 {
		many = append(many, fmt.Sprint("n", i, ".test"))
	}
	certificates := func(suffix string, more ...Certificate) []Certificate {
		first := r.certificate("", "any"+suffix, ecdsaKey, "shop.test", "x.wild.test", "*.more.test")
		return append(append([]Certificate{first}, more...),
			r.certificate("*.pair.test", "pair-a", ecdsaKey, "a.pair.test"),
			r.certificate("*.pair.test", "pair-b", ecdsaKey, "b.pair.test"),
			r.certificate("*.wild.test", "wild"+suffix, ecdsaKey, "*.wild.test", "deep.er.wild.test"),
			r.certificate("own.wild.test", "own", rsaKey, "own.wild.test"),
			r.certificate("shop.more.test", "more", rsaKey, "shop.more.test"),
			r.certificate("shop.test", "shop", rsaKey, "shop.test"))
	}
	check := func(certificates []Certificate, want map[string]string) {
		t.Helper()
		m := r.model()
		m.Frontends[0].Certificates = certificates
		r.Stop(0) // an old worker would accept for a moment longer
		r.must(r.Apply(t.Context(), m))
		r.assertCertificates(want)
	}
	want := map[string]string{
		"": "any", "other.test": "any", "shop.test": "shop", "SHOP.test": "shop", "shop.more.test": "more",
		"x.wild.test": "wild", "deep.er.wild.test": "wild", "own.wild.test": "own", "a.pair.test": "pair-a", "b.pair.test": "pair-b",
	}
	check(certificates(""), want)

	renewed := r.model()
	renewed.Frontends[0].Certificates = certificates("-renewed")
	r.must(r.Apply(t.Context(), renewed))
	r.assertCertificates(map[string]string{"": "any-renewed", "other.test": "any-renewed", "x.wild.test": "wild-renewed", "shop.test": "shop"})
	if r.loads != 1 {
		t.Errorf("HAProxy was loaded %d times, want only the start", r.loads)
	}

	want["second.test"], want["n2499.test"] = "second", "second"
	check(certificates("", r.certificate("", "second", ecdsaKey, many...)), want)
}

func (r *rig) assertCertificates(labelByName map[string]string) {
	r.t.Helper()
	for name, want := range labelByName {
		dialer := tls.Dialer{Config: &tls.Config{ServerName: name, InsecureSkipVerify: true}}
		conn, err := dialer.DialContext(r.t.Context(), "tcp", fmt.Sprint("127.0.0.1:", r.ports[0]))
		r.must(err)
		if got := conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.Organization[0]; got != want {
			r.t.Errorf("%q got the certificate %q, want %q", name, got, want)
		}
		conn.Close()
	}
}

func TestTheCheckerFindsJustTheCertificatesThatHAProxyRefuses(t *testing.T) {
	r := newRig(t)
	key := r.ecdsaKey()
	good := []string{r.certificate("", "a", key).PEM, r.certificate("", "b", key).PEM, r.certificate("", "c", key).PEM}
	keyless, _, _ := strings.Cut(good[0], "-----BEGIN PRIVATE")
	_, otherKey, _ := strings.Cut(r.certificate("", "e", r.ecdsaKey()).PEM, "-----END CERTIFICATE-----\n")
	mismatched := keyless + otherKey
	pems := []string{good[0], mismatched, good[1], good[2], keyless}
	checker := CertificateChecker{Dir: r.conf.Dir}
	refusals, err := checker.Refusals(t.Context(), pems)
	r.must(err)
	t.Logf("the reasons are %q and %q", refusals[mismatched], refusals[keyless])
	if len(refusals) != 2 || !strings.Contains(refusals[mismatched], "private key") || !strings.Contains(refusals[keyless], "Private Key") {
		t.Errorf("%d are refused", len(refusals))
	}
	if left, _ := os.ReadDir(r.conf.Dir); len(left) > 0 {
		t.Errorf("the check left %v behind", left)
	}

	checker.Dir += "/missing" // so that no further check can run
	if again, err := checker.Refusals(t.Context(), pems); err != nil || len(again) != 2 {
		t.Errorf("known certificates gave %d refusals and %v", len(again), err)
	}
	if again, err := checker.Refusals(t.Context(), []string{mismatched, r.certificate("", "d", key).PEM}); err == nil || len(again) != 1 {
		t.Errorf("a check that cannot run gave %d refusals and %v", len(again), err)
	}
}

// Whether SHA-1 is refused depends on the TLS library.
func TestTheCheckerAgreesWithAStartOfHAProxy(t *testing.T) {
	r := newRig(t)
	sha1 := r.sign(&x509.Certificate{Subject: pkix.Name{CommonName: "ca"}, SignatureAlgorithm: x509.SHA1WithRSA}, r.ecdsaKey(), r.rsaKey())
	checker := CertificateChecker{Dir: r.conf.Dir}
	refusals, err := checker.Refusals(t.Context(), []string{sha1})
	r.must(err)
	m := r.model()
	m.Frontends[0].Certificates = []Certificate{{PEM: sha1}}
	err = r.Apply(t.Context(), m)
	if reason, refused := refusals[sha1]; refused != (err != nil) {
		t.Errorf("the checker says %q, and the start %v", reason, err)
	}
}
