package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// reach is how far a key gets.
type reach struct{ login, dial, listen bool }

var fullReach = reach{login: true, dial: true, listen: true}

// assertReach tries the key on the backend and on addr, both of which user is granted.
func (s *site) assertReach(t *testing.T, user string, key testbed.Key, addr string, want reach) {
	t.Helper()
	var got reach
	if client, err := testbed.Connect(t, s.SSHAddr, testbed.ClientConfig(user, key)); err == nil {
		stream, dialErr := client.TryOpen(s.backend.Addr)
		_, listenErr := client.Listen("tcp", addr)
		got = reach{login: true, dial: dialErr == nil && stream.Echo() == nil, listen: listenErr == nil}
	}
	if got != want {
		t.Errorf("%s gets %+v, want %+v", user, got, want)
	}
}

func TestKeyOptionsAreEnforced(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	addr := s.grantedAddr()
	cases := map[string]reach{
		`no-pty,no-agent-forwarding,command="true"`: fullReach,
		`no-port-forwarding`:                        {login: true},
		`restrict`:                                  {login: true},
		`restrict,port-forwarding`:                  fullReach,
		`permitopen="` + s.backend.Addr + `"`:       fullReach,
		`permitopen="127.0.0.1:1"`:                  {login: true, listen: true},
		`permitlisten="` + addr + `"`:               fullReach,
		`permitlisten="1"`:                          {login: true, dial: true},
		`from="127.0.0.0/8"`:                        fullReach,
		`from="192.0.2.0/24"`:                       {},
		`from="127.*,!127.0.0.1"`:                   {},
		`expiry-time="29990101"`:                    fullReach,
		`expiry-time="20200101"`:                    {},
		`verify-required`:                           {},
		`cert-authority`:                            {},
	}
	keys, lines := map[string]testbed.Key{}, []string{}
	for options := range cases {
		keys[options] = testbed.NewKey(t)
		lines = append(lines, options+" "+keys[options].Line)
	}
	s.apply(testbed.Authorized("alice-options", "alice", lines...))

	for options, want := range cases {
		t.Run(options, func(t *testing.T) { s.assertReach(t, "alice", keys[options], addr, want) })
	}
	s.WaitLog("alice-options", "authorized_keys", "line", "verify-required")
}

func TestCertificatesFromSSHKeygenAreJudgedAsSSHDWould(t *testing.T) {
	t.Parallel()
	s, ca, narrowCA, stranger := startSite(t), testbed.NewKey(t), testbed.NewKey(t), testbed.NewKey(t)
	addr := s.grantedAddr()
	s.apply(testbed.Authorized("alice-ca", "alice",
		"cert-authority "+ca.Line, `cert-authority,principals="dba" `+narrowCA.Line))

	for name, c := range map[string]struct {
		authority testbed.Key
		args      []string
		want      reach
	}{
		"for alice":                 {ca, []string{"-n", "bob,alice", "-V", "-1m:+1h"}, fullReach},
		"for someone else":          {ca, []string{"-n", "bob"}, reach{}},
		"for nobody in particular":  {ca, nil, reach{}},
		"for a host":                {ca, []string{"-n", "alice", "-h"}, reach{}},
		"expired":                   {ca, []string{"-n", "alice", "-V", "-2h:-1h"}, reach{}},
		"not yet valid":             {ca, []string{"-n", "alice", "-V", "+1h:+2h"}, reach{}},
		"without port forwarding":   {ca, []string{"-n", "alice", "-O", "no-port-forwarding"}, reach{login: true}},
		"from this address":         {ca, []string{"-n", "alice", "-O", "source-address=127.0.0.0/8"}, fullReach},
		"from another address":      {ca, []string{"-n", "alice", "-O", "source-address=192.0.2.0/24"}, reach{}},
		"with an unknown condition": {ca, []string{"-n", "alice", "-O", "critical:x@example.com"}, reach{}},
		"with a listed principal":   {narrowCA, []string{"-n", "dba"}, fullReach},
		"with no listed principal":  {narrowCA, []string{"-n", "alice"}, reach{}},
		"by an unknown authority":   {stranger, []string{"-n", "alice"}, reach{}},
		"by a key that is no CA":    {s.key, []string{"-n", "alice"}, reach{}},
	} {
		t.Run(name, func(t *testing.T) { s.assertReach(t, "alice", c.authority.Certify(t, c.args...), addr, c.want) })
	}
}

func TestStockSSHLogsInWithEachTypeOfKeyAndWithACertificate(t *testing.T) {
	t.Parallel()
	s, ca := startSite(t), testbed.Keygen(t, "-t", "rsa", "-b", "2048")
	keys := []testbed.Key{
		testbed.Keygen(t, "-t", "ed25519"),
		testbed.Keygen(t, "-t", "ecdsa", "-b", "384"),
		testbed.Keygen(t, "-t", "rsa", "-b", "2048"),
	}
	var lines []string
	for _, key := range keys {
		lines = append(lines, testbed.ReadFile(t, key.Path+".pub"))
	}
	s.apply(testbed.Authorized("alice-key", "alice", lines...), testbed.Authorized("ca", "*", "cert-authority "+ca.Line))

	for _, key := range append(keys, ca.Certify(t, "-n", "alice")) {
		local := testbed.FreeAddr(t)
		testbed.Start(t, s.SSH("alice", key, "-N", "-L", local+":"+s.backend.Addr))
		echoing(t, local)
	}
}

func TestRevokedKeyEndsTheLoginOfItsCertificate(t *testing.T) {
	t.Parallel()
	s, ca := startSite(t), testbed.NewKey(t)
	s.apply(testbed.Authorized("ca", "*", "cert-authority "+ca.Line))
	lost, kept := ca.Certify(t, "-n", "alice"), ca.Certify(t, "-n", "alice")
	loser, bystander := s.Login("alice", lost), s.Login("alice", kept).Open(s.backend.Addr)

	s.dir.Apply(testbed.ConfigMap("lost-laptop", "authorized", map[string]string{"revoked_keys": lost.Fingerprint}))
	loser.WaitEnded()
	s.AssertNoLogin("alice", lost)
	bystander.AssertAlive()
}

func TestExpiryOfAKeyEndsItsLogin(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	client := s.login()
	stream := client.Open(s.backend.Addr)

	expiry := wholeSecondIn(3 * time.Second)
	s.dir.Apply(testbed.Authorized("alice-key", "alice", fmt.Sprintf("expiry-time=%q %s", expiry.Format("20060102150405Z"), s.key.Line)))
	assertEndsAt(t, stream, expiry)
	client.WaitEnded()
	s.AssertNoLogin("alice", s.key)
}

func TestExpiryOfACertificateEndsItsLogin(t *testing.T) {
	t.Parallel()
	s, ca := startSite(t), testbed.NewKey(t)
	s.apply(testbed.Authorized("ca", "*", "cert-authority "+ca.Line))

	expiry := wholeSecondIn(8 * time.Second) // time enough to log in on a busy machine
	key := ca.Certify(t, "-n", "alice", "-V", "-1m:"+expiry.Local().Format("20060102150405"))
	client := s.Login("alice", key)
	assertEndsAt(t, client.Open(s.backend.Addr), expiry)
	client.WaitEnded()
	s.AssertNoLogin("alice", key)
}

func TestExpiryOfAListenGrantClosesItsListener(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	addr := s.forwardRemote(testbed.FreeAddr(t), s.backend.Addr)
	stream := echoing(t, addr)

	expiry := wholeSecondIn(3 * time.Second)
	s.allow("listen: [%q], expires: %s", addr, expiry.Format(time.RFC3339))
	assertEndsAt(t, stream, expiry)
	waitReleased(t, addr)
}

// wholeSecondIn returns a time about d ahead that keys and grants can express.
func wholeSecondIn(d time.Duration) time.Time {
	return time.Now().UTC().Add(d).Truncate(time.Second)
}

func assertEndsAt(t *testing.T, stream *testbed.Stream, expiry time.Time) {
	t.Helper()
	stream.WaitClosed()
	if early := time.Until(expiry); early > 0 {
		t.Fatalf("the stream ended %s before its time", early)
	}
}
