package access

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"
)

// A Login is a user name and the key that the client has proven.
type Login struct {
	User        string
	Fingerprint string // of the key; for a certificate, of the key inside it
	Source      netip.Addr
	// Pinned means that the key is the host key of a site that the gateway has dialled.
	Pinned bool

	cert      *certificate
	anySource bool // set only by Key.Holder
}

// A certificate holds what remains to be checked once its signature is verified.
type certificate struct {
	authority          string // fingerprint
	id                 string
	serial             uint64
	principals         []string
	notBefore, expires time.Time
	sources            []sourcePattern
	mayForward         bool
	waivesTouch        bool // of the security key inside it
}

// Certificate returns the fingerprint of the CA that signed the login's certificate, and its key ID and serial. Without a certificate,
// authority is "".
func (l Login) Certificate() (authority, id string, serial uint64) {
	if l.cert == nil {
		return "", "", 0
	}
	return l.cert.authority, l.cert.id, l.cert.serial
}

// NewLogin does the checks that no ConfigMap and no clock can change, so that
// deciding again is cheap.
func NewLogin(user string, key ssh.PublicKey, source netip.Addr) (Login, error) {
	login := Login{User: user, Fingerprint: ssh.FingerprintSHA256(underlying(key)), Source: source.Unmap().WithZone("")}
	if err := CheckName(user); err != nil {
		return login, err
	}
	err := checkStrength(underlying(key))
	if cert, ok := key.(*ssh.Certificate); ok && err == nil {
		login.cert, err = verifyCertificate(cert)
	}
	return login, err
}

func verifyCertificate(cert *ssh.Certificate) (*certificate, error) {
	switch {
	case cert.CertType != ssh.UserCert:
		return nil, errors.New("the certificate is not a user certificate")
	case len(cert.ValidPrincipals) == 0:
		return nil, errors.New("the certificate names no principal")
	case cert.Signature.Format == ssh.KeyAlgoRSA:
		return nil, errors.New("the certificate is signed with SHA-1")
	}
	c := &certificate{
		authority:  ssh.FingerprintSHA256(cert.SignatureKey),
		id:         cert.KeyId,
		serial:     cert.Serial,
		principals: cert.ValidPrincipals,
		notBefore:  certTime(cert.ValidAfter),
	}
	if cert.ValidBefore != ssh.CertTimeInfinity {
		c.expires = certTime(cert.ValidBefore)
	}
	_, c.mayForward = cert.Extensions["permit-port-forwarding"]
	if keyType := cert.Key.Type(); keyType == ssh.KeyAlgoSKED25519 || keyType == ssh.KeyAlgoSKECDSA256 {
		_, c.waivesTouch = cert.Extensions["no-touch-required"]
	}

	// Name and time are judged at each decision; here they are made to pass.
	checker := ssh.CertChecker{
		SupportedCriticalOptions: []string{"source-address", "force-command"},
		Clock:                    func() time.Time { return c.notBefore },
	}
	if err := checker.CheckCert(cert.ValidPrincipals[0], cert); err != nil {
		return nil, err
	}
	if sources, ok := cert.CriticalOptions["source-address"]; ok {
		var err error
		c.sources, err = parseSourcePatterns(sources)
		if err != nil || slices.ContainsFunc(c.sources, func(p sourcePattern) bool { return p.negated || p.glob != "" }) {
			return nil, errors.New("the certificate's source-address is not a list of addresses and ranges")
		}
	}
	return c, nil
}

func certTime(seconds uint64) time.Time {
	return time.Unix(int64(min(seconds, math.MaxInt64>>8)), 0).UTC()
}

// admits returns until when the line admits the login, or why it does not.
func (k *Key) admits(login Login, now time.Time) (until time.Time, err error) {
	if k.Pinned != login.Pinned {
		return until, errors.New("a pinned host key does not log in, and a client's key is no pin")
	}
	if !k.Expires.IsZero() && !now.Before(k.Expires) {
		return until, fmt.Errorf("the key expired at %s", k.Expires.Format(time.RFC3339))
	}
	if k.from != nil && !login.anySource && !sourceMatches(k.from, login.Source) {
		return until, fmt.Errorf("the key's from= option does not cover %s", describeSource(login.Source))
	}
	cert := login.cert
	if cert == nil {
		return k.Expires, nil
	}
	named := slices.Contains(cert.principals, login.User)
	listed := slices.ContainsFunc(k.principals, func(p string) bool { return slices.Contains(cert.principals, p) })
	switch {
	case !named && (k.principals == nil || k.User == AnyUser):
		err = fmt.Errorf("%s is not a principal of the certificate", login.User)
	case !listed && k.principals != nil:
		err = errors.New("the certificate has none of the principals that the CA's line lists")
	case cert.waivesTouch && !k.noTouch:
		// sshd wants both to agree. The ssh package trusts the certificate alone, and
		// does not report whether the key was touched.
		err = errors.New("the certificate has no-touch-required, and the CA's line does not")
	case now.Before(cert.notBefore):
		err = fmt.Errorf("the certificate is not valid before %s", cert.notBefore.Format(time.RFC3339))
	case !cert.expires.IsZero() && !now.Before(cert.expires):
		err = fmt.Errorf("the certificate expired at %s", cert.expires.Format(time.RFC3339))
	case cert.sources != nil && !sourceMatches(cert.sources, login.Source):
		err = fmt.Errorf("the certificate's source-address does not cover %s", describeSource(login.Source))
	}
	return earlier(k.Expires, cert.expires), err
}

func describeSource(source netip.Addr) string {
	if !source.IsValid() {
		return "a client whose address is not known"
	}
	return source.String()
}
