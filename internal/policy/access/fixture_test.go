package access

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

var (
	noon   = time.Date(2027, 1, 15, 12, 0, 0, 0, time.UTC)
	office = netip.MustParseAddr("192.0.2.10")

	// dns stands in for a resolver. Nothing here is ever dialled.
	dns = map[string][]string{
		"postgres": {"10.1.0.5"}, "db-alias": {"10.1.0.5"}, "a.b.staging.svc": {"10.3.0.1"}, "web": {"10.2.0.7"},
		"dual": {"10.2.0.8", "fd00::8"}, "localhost": {"127.0.0.1"}, "rebound.staging.svc": {"127.0.0.1"},
		"metadata.staging.svc": {"169.254.169.254"}, "mapped.staging.svc": {"::ffff:127.0.0.1"},
		"self.staging.svc": {"10.9.0.1"}, "half.staging.svc": {"127.0.0.1", "10.3.0.2"},
	}
)

// signer returns the same key for the same name.
func signer(name string) ssh.Signer {
	seed := sha256.Sum256([]byte(name))
	s, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(seed[:]))
	if err != nil {
		panic(err)
	}
	return s
}

func key(name string) ssh.PublicKey { return signer(name).PublicKey() }

func line(name string) string { return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key(name)))) }

// certify has "ca" sign the key "holder".
func certify(t *testing.T, edit func(*ssh.Certificate), principals ...string) ssh.PublicKey {
	t.Helper()
	cert := &ssh.Certificate{Key: key("holder"), CertType: ssh.UserCert, ValidPrincipals: principals, ValidBefore: ssh.CertTimeInfinity}
	cert.Extensions = map[string]string{"permit-port-forwarding": ""}
	if edit != nil {
		edit(cert)
	}
	if err := cert.SignCert(rand.Reader, signer("ca")); err != nil {
		t.Fatal(err)
	}
	return cert
}

func document(name string, keysAndTexts ...string) configmap.Document {
	doc := configmap.Document{Name: name}
	for pair := range slices.Chunk(keysAndTexts, 2) {
		doc.Values = append(doc.Values, configmap.Value{Key: pair[0], Text: pair[1]})
	}
	return doc
}

type fixture struct {
	*Table
	problems []string
}

// withUsers returns a table in which each user has the key of their name.
func withUsers(users ...string) *fixture {
	f := &fixture{Table: NewTable()}
	f.Own, f.Replicas = []netip.Addr{netip.MustParseAddr("10.9.0.1")}, []netip.Addr{netip.MustParseAddr("10.9.0.2")}
	for _, user := range users {
		f.authorize(user+"-key", UserKey, user, AuthorizedKeysKey, line(user))
	}
	return f
}

func (f *fixture) note(problems []configmap.Problem) {
	for _, p := range problems {
		f.problems = append(f.problems, p.String())
	}
}

func (f *fixture) authorize(name string, keysAndTexts ...string) *fixture {
	authorized, problems := ParseAuthorized(document(name, keysAndTexts...))
	f.SetAuthorized(name, authorized, func(string) {})
	f.note(problems)
	return f
}

func (f *fixture) allow(name, text string) *fixture {
	return f.allowFrom(document(name, AllowsKey, text))
}

func (f *fixture) allowFrom(doc configmap.Document) *fixture {
	entries, problems := ParseAllows(doc, AllowsOptions{SocketDir: "/sockets"})
	f.SetAllows(doc.Name, entries, func(string) {})
	f.note(problems)
	return f
}

// ask takes "login", "listen ADDRESS" or an address to dial, as the gateway would.
func (f *fixture) ask(user string, key ssh.PublicKey, what string) Verdict {
	login, err := NewLogin(user, key, office)
	req := Request{Login: login, Action: LogIn}
	if on, listen := strings.CutPrefix(what, "listen "); listen && err == nil {
		req.Action = Listen
		req.Target, err = address.ParseListen(on)
	} else if what != "login" && err == nil {
		req.Action = Dial
		req.Target, err = address.Parse(what)
	}
	if err != nil {
		return Verdict{Reason: err.Error()}
	}
	verdict := f.Decide(req, noon)
	if verdict.Unresolved() && dns[req.Target.Host] != nil {
		for _, ip := range dns[req.Target.Host] {
			req.Resolved = append(req.Resolved, netip.MustParseAddr(ip))
		}
		verdict = f.Decide(req, noon)
	}
	return verdict
}

const allowed = ""

// expect wants a request allowed, or refused with a reason that holds refusal.
func expect(t *testing.T, verdict Verdict, refusal string) {
	t.Helper()
	if verdict.Allowed() != (refusal == allowed) || !strings.Contains(verdict.Reason, refusal) {
		t.Errorf("got allowed=%t, reason %q; want refusal %q", verdict.Allowed(), verdict.Reason, refusal)
	}
}

func (f *fixture) expectProblem(t *testing.T, want string) {
	t.Helper()
	if got := strings.Join(f.problems, "\n"); !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("problems:\n%s\nwant: %q", got, want)
	}
}
