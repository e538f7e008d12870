package routing

import (
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

type certificate struct {
	pem   string
	names []string
	err   error
}

func (t *translator) certificateIn(secret *corev1.Secret) certificate {
	if secret == nil {
		return certificate{err: errors.New("it is missing, is not of type kubernetes.io/tls, or may not be read")}
	}
	c, known := t.Previous.certificates[secret] // parsing a key takes longer than the rest of a translation
	if !known {
		c = readCertificate(secret)
	}
	t.out.certificates[secret] = c
	if reason, refused := t.Refusals[c.pem]; refused {
		c.err = fmt.Errorf("HAProxy refuses it: %s", reason)
	}
	return c
}

// readCertificate encodes the PEM again, so that nothing else in the Secret reaches HAProxy. It rejects common weaknesses itself,
// because HAProxy 2.6 does not say which one it found.
func readCertificate(secret *corev1.Secret) certificate {
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return certificate{err: err}
	}
	var text []byte
	for _, der := range pair.Certificate {
		c, err := x509.ParseCertificate(der)
		if err != nil {
			return certificate{err: err}
		}
		if weak(c) {
			return certificate{err: errors.New("a certificate in it has a short key, or is signed with SHA-1 or MD5")}
		}
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	return certificate{pem: string(text), names: namesIn(pair.Leaf), err: err}
}

// namesIn omits names that are not valid host names, because they are written to HAProxy's files.
func namesIn(leaf *x509.Certificate) (names []string) {
	for _, name := range slices.Concat(leaf.DNSNames, []string{leaf.Subject.CommonName}) {
		name = strings.ToLower(name)
		if name != "" && validHostname(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func weak(c *x509.Certificate) bool {
	rsaKey, isRSA := c.PublicKey.(*rsa.PublicKey)
	ecdsaKey, isECDSA := c.PublicKey.(*ecdsa.PublicKey)
	if isRSA && rsaKey.N.BitLen() < 2048 || isECDSA && ecdsaKey.Params().BitSize < 256 {
		return true
	}
	otherSigner := len(c.AuthorityKeyId) > 0 && len(c.SubjectKeyId) > 0 && !slices.Equal(c.AuthorityKeyId, c.SubjectKeyId)
	isRoot := slices.Equal(c.RawIssuer, c.RawSubject) && !otherSigner // nobody checks a root's signature
	return !isRoot && slices.Contains([]x509.SignatureAlgorithm{x509.MD5WithRSA, x509.SHA1WithRSA, x509.ECDSAWithSHA1}, c.SignatureAlgorithm)
}
