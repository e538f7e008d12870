package access

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/policy/address"
)

func TestPatternsDecideWhatIsReached(t *testing.T) {
	for _, c := range []struct{ entry, request, refusal string }{
		{`dial: [postgres:5432]`, "postgres:5432", allowed},
		{`dial: [Postgres.:5432]`, "POSTGRES.:5432", allowed},
		{`dial: [postgres:5432]`, "postgres:5433", "no grant"},
		{`dial: [postgres:5432]`, "db-alias:5432", "no grant"},
		{`dial: [postgres:5432]`, "10.1.0.5:5432", "no grant"},
		{`dial: [postgres:5432]`, "listen :5432", "no grant"},
		{`dial: ["*.staging.svc:*"]`, "a.b.staging.svc:1", allowed},
		{`dial: ["*.staging.svc:*"]`, "staging.svc:1", "no grant"},
		{`dial: ["f*:*"]`, "[fd00::8]:1", "no grant"},
		{`dial: [10.2.0.0/16:8000-8999]`, "web:8999", allowed},
		{`dial: [10.2.0.0/16:8000-8999]`, "web:9000", "no grant"},
		{`dial: [10.2.0.0/16:80]`, "[::ffff:10.2.0.7]:80", allowed},
		{`dial: ["[fd00::1]:22"]`, "[fd00:0::1]:22", allowed},
		{`dial: ["[fd00::/8]:22"]`, "dual:22", allowed},
		{`dial: ["*:*"]`, "2130706433:22", "neither a host name"},
		{`dial: ["*:*"]`, "unix:///sockets/a", "no grant"},
		{`dial: [unix:///sockets/a]`, "unix:///sockets/a", allowed},
		{`dial: [unix:///sockets/a]`, "unix:///sockets/a/../b", "must be absolute"},

		{`dial: ["*:*"], deny: [10.2.0.7:*]`, "web:80", "denied by grant"},
		{`dial: ["*:*"], deny: [10.2.0.7:*]`, "[::ffff:10.2.0.7]:80", "denied by grant"},
		{`dial: ["*:*"], deny: ["[::ffff:10.2.0.0/112]:*"]`, "web:80", "denied by grant"},
		{`dial: ["*:*"], deny: [10.2.0.8:*]`, "dual:80", "denied by grant"},
		{`dial: ["*:*"], deny: [postgres:*]`, "Postgres.:80", "denied by grant"},
		{`dial: ["*:*"], deny: [unresolvable:*]`, "unresolvable:80", "denied by grant"},
		{`dial: [mapped.staging.svc:80], deny: [127.0.0.1:*]`, "mapped.staging.svc:80", "denied by grant"},
		{`dial: ["*:*"], deny: [10.2.0.7:22]`, "web:80", allowed},

		{`dial: ["*:*"]`, "127.0.0.1:80", "loopback"},
		{`dial: ["*:*"]`, "[::1]:80", "loopback"},
		{`dial: ["*:*"]`, "localhost:80", "loopback"},
		{`dial: ["*:*"]`, "0.0.0.0:80", "unspecified"},
		{`dial: ["*:*"]`, "[fe80::1]:80", "link-local"},
		{`dial: ["*:*"]`, "224.0.0.251:80", "link-local"},
		{`dial: ["*:*"]`, "10.9.0.2:80", "own address"},
		{`dial: [0.0.0.0/0:*]`, "169.254.169.254:80", "link-local"},
		{`dial: [127.0.0.0/8:*]`, "127.0.0.1:80", "loopback"},
		{`dial: ["*.staging.svc:*"]`, "rebound.staging.svc:80", "loopback"},
		{`dial: ["*.staging.svc:*"]`, "mapped.staging.svc:80", "loopback"},
		{`dial: ["*.staging.svc:*"]`, "metadata.staging.svc:80", "link-local"},
		{`dial: ["*.staging.svc:*"]`, "self.staging.svc:80", "own address"},
		{`dial: [localhost:80]`, "localhost:80", allowed},
		{`dial: [127.0.0.1:*]`, "localhost:80", allowed},
		{`dial: [10.9.0.1:80]`, "10.9.0.1:80", allowed},

		{`listen: [":9000"]`, "listen 0.0.0.0:9000", allowed},
		{`listen: ["*:9000"]`, "listen localhost:9000", allowed},
		{`listen: ["0.0.0.0:9000"]`, "listen [::]:9000", allowed},
		{`listen: ["[::]:9000"]`, "listen 10.9.0.1:9000", allowed},
		{`listen: [localhost:9000]`, "listen 127.0.0.1:9000", allowed},
		{`listen: [localhost:9000]`, "listen :9000", "no grant"},
		{`listen: [":9000"]`, "localhost:9000", "no grant"},
		{`listen: [":*"], deny: [":9000"]`, "listen localhost:9000", "denied"},
		{`listen: [":*"], deny: [10.9.0.1:9000]`, "listen :9000", "denied"},
		{`listen: [":*"], deny: [127.0.0.0/8:9000]`, "listen :9000", "denied"},
		{`listen: [":*"], deny: [10.2.0.7:*]`, "listen :9000", allowed},
		{`listen: [":7001"]`, "listen :7001", "rules listens"},
		{`listen: [unix:///sockets/ruled]`, "listen unix:///sockets/ruled", "rules listens"},
		{`listen: [":7000-7999"]`, "listen :7002", "exactly that port"},
		{`listen: [":7000-7999", ":7002"]`, "listen :7002", allowed},

		{`dial: [web:80], expires: 2027-01-15T12:00:01Z`, "web:80", allowed},
		{`dial: [web:80], expires: 2027-01-15T12:00:00Z`, "web:80", "expired at"},
		{`dial: [web:80], expires: 2027-01-15 13:00 +01:00`, "web:80", "expired at 2027-01-15T12:00:00Z"},
		{`dial: [web:80], not_before: 2027-01-15t12:00:01z`, "web:80", "starts at"},
		{`dial: [web:80], not_before: 2027-01-15T12:00:00Z`, "web:80", allowed},
		{`locked: true, expires: 2020-01-01T00:00:00Z`, "login", "alice is locked by grant"},
		{`locked: no`, "login", allowed},

		{`direct-tcpip: {allows: [web:80]}, tcpip-forward: {}, direct-streamlocal: null`, "web:80", allowed},
		{`direct-tcpip: {default: true}`, "web:80", allowed},
		{`direct-tcpip: {default: true, blocks: [postgres:1]}`, "web:80", "no grant"},
		{`dial: [web:80], direct-tcpip: {blocks: [web:80]}`, "web:80", "denied"},
		{`direct-streamlocal: {default: true}`, "unix:///sockets/a", "no grant"},
		{`streamlocal-forward: {allows: [/sockets/a]}`, "listen unix:///sockets/a", allowed},
	} {
		t.Run(c.entry+" "+c.request, func(t *testing.T) {
			f := withUsers("alice").allow("grant", "alice: {"+c.entry+"}")
			f.RulePorts, f.ImportPorts = map[uint16]bool{7001: true}, map[uint16]bool{7002: true}
			f.RuleSockets = map[string]bool{"/sockets/ruled": true}
			expect(t, f.ask("alice", key("alice"), c.request), c.refusal)
		})
	}
}

func TestOnlyPermittedAddressesAreOfferedForDialling(t *testing.T) {
	f := withUsers("alice").allow("grant", `alice: {dial: ["*.staging.svc:80"]}`)
	got := f.ask("alice", key("alice"), "half.staging.svc:80").Addresses
	if want := []netip.Addr{netip.MustParseAddr("10.3.0.2")}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAStreamIsJudgedByTheAddressThatItDialled(t *testing.T) {
	f := withUsers("alice").allow("grant", `alice: {dial: [10.2.0.8:80]}`)
	login, _ := NewLogin("alice", key("alice"), office)
	ips := []netip.Addr{netip.MustParseAddr("10.2.0.8"), netip.MustParseAddr("fd00::8")}
	req := Request{Login: login, Action: Dial, Target: address.Address{Host: "dual", Port: 80}, Resolved: ips, Dialled: ips[1]}
	expect(t, f.Decide(req, noon), "no grant")
}

func TestNamesThatNoGrantCouldCoverAreNotLookedUp(t *testing.T) {
	f := withUsers("alice").allow("grant", `alice: {dial: [postgres:5432, 10.0.0.0/8:80]}`)
	for target, want := range map[string]bool{"secret.example:5432": false, "secret.example:80": true} {
		if got := f.ask("alice", key("alice"), target).Unresolved(); got != want {
			t.Errorf("%s: lookup wanted = %t, want %t", target, got, want)
		}
	}
}

func TestANameIsNotAllowedUntilItIsResolved(t *testing.T) {
	f := withUsers("alice").allow("grant", `alice: {dial: [unresolvable:80]}`)
	if verdict := f.ask("alice", key("alice"), "unresolvable:80"); verdict.Allowed() || !verdict.Unresolved() {
		t.Errorf("got %+v", verdict)
	}
}

func TestKeyOptionsAreEnforced(t *testing.T) {
	for _, c := range []struct{ options, request, refusal string }{
		{`from="192.0.2.0/24"`, "login", allowed},
		{`FROM="192.0.2.?0"`, "login", allowed},
		{`from="192.0.2.*,!192.0.2.10"`, "login", "from="},
		{`from="!10.0.0.1"`, "login", "from="},
		{`from="*.example.com"`, "login", "from="},
		{`from="192.0.2.10/24"`, "login", "not authorized"},
		{`expiry-time="20270116"`, "login", allowed},
		{`expiry-time="202701151200Z",expiry-time="20280101"`, "login", "expired"},
		{`restrict`, "login", allowed},
		{`restrict`, "web:80", "no-port-forwarding"},
		{`restrict,port-forwarding`, "web:80", allowed},
		{`port-forwarding,no-port-forwarding`, "listen :9000", "no-port-forwarding"},
		{`permitopen="web:80",permitopen="postgres:*"`, "postgres:1", allowed},
		{`permitopen="web:80"`, "10.2.0.7:80", "permitopen"},
		{`permitopen="*:80"`, "unix:///sockets/a", "permitopen"},
		{`permitopen="web:80"`, "listen :9000", allowed},
		{`permitlisten="9000"`, "listen :9000", allowed},
		{`permitlisten="localhost:9000"`, "listen localhost:9000", allowed},
		{`permitlisten="localhost:9000"`, "listen :9000", "permitlisten"},
		{`command="/bin/false, \"x\"",no-pty,no-X11-forwarding`, "web:80", allowed},
		{`command="true"no-port-forwarding`, "login", "not authorized"},
		{`environment="A=b"from="10.0.0.1"`, "login", "not authorized"},
		{`command=true`, "login", "not authorized"},
		{`command`, "login", "not authorized"},
		{`no-pty="x"`, "login", "not authorized"},
		{`from="*,!192.0.522"`, "login", "not authorized"},
		{`from="*,!192.0.2.012"`, "login", "not authorized"},
		{`from="*,!0xC000020A"`, "login", "not authorized"},
		{`from="*,!1.example.com"`, "login", allowed},
		{`no-touch-required`, "login", "not authorized"},
		{`verify-required`, "login", "not authorized"},
		{`principals="alice"`, "login", "not authorized"},
		{`cert-authority`, "login", "not authorized"},
	} {
		t.Run(c.options+" "+c.request, func(t *testing.T) {
			f := withUsers().authorize("keys", UserKey, "alice", AuthorizedKeysKey, c.options+" "+line("alice")).
				allow("grant", `alice: {dial: ["*:*", unix:///sockets/a], listen: [":*"]}`)
			expect(t, f.ask("alice", key("alice"), c.request), c.refusal)
		})
	}
}

func TestCertificatesAdmitOnlyAsSshdWould(t *testing.T) {
	critical := func(name, value string) func(*ssh.Certificate) {
		return func(c *ssh.Certificate) { c.CriticalOptions = map[string]string{name: value} }
	}
	securityKey, err := ssh.ParsePublicKey(ssh.Marshal(struct {
		Type, Key, Application string
	}{ssh.KeyAlgoSKED25519, strings.Repeat("k", 32), "ssh:"}))
	if err != nil {
		t.Fatal(err)
	}
	untouched := func(holder ssh.PublicKey) ssh.PublicKey {
		return certify(t, func(c *ssh.Certificate) { c.Key, c.Extensions["no-touch-required"] = holder, "" }, "alice")
	}
	for name, c := range map[string]struct {
		user, options string
		cert          ssh.PublicKey
		refusal       string
	}{
		"own principal":        {"alice", "", certify(t, nil, "alice"), allowed},
		"another's principal":  {"alice", "", certify(t, nil, "bob"), "not a principal"},
		"no principal":         {"alice", "", &ssh.Certificate{Key: key("holder"), CertType: ssh.UserCert}, "no principal"},
		"listed principal":     {"alice", `,principals="ops"`, certify(t, nil, "ops"), allowed},
		"unlisted principal":   {"alice", `,principals="ops"`, certify(t, nil, "alice"), "none of the principals"},
		"any user":             {"*", "", certify(t, nil, "alice"), allowed},
		"any user, other name": {"*", `,principals="ops"`, certify(t, nil, "ops"), "not a principal"},
		"host certificate":     {"*", "", certify(t, func(c *ssh.Certificate) { c.CertType = ssh.HostCert }, "alice"), "not a user"},
		"expired":              {"*", "", certify(t, func(c *ssh.Certificate) { c.ValidBefore = uint64(noon.Unix()) }, "alice"), "expired"},
		"not yet valid": {"*", "", certify(t, func(c *ssh.Certificate) { c.ValidAfter = uint64(noon.Unix()) + 1 }, "alice"),
			"not valid before"},
		"no forwarding":        {"*", "", certify(t, func(c *ssh.Certificate) { c.Extensions = nil }, "alice"), "permit-port-forwarding"},
		"right source":         {"*", "", certify(t, critical("source-address", "192.0.2.0/24"), "alice"), allowed},
		"wrong source":         {"*", "", certify(t, critical("source-address", "10.0.0.0/8"), "alice"), "source-address"},
		"security key":         {"*", "", certify(t, func(c *ssh.Certificate) { c.Key = securityKey }, "alice"), allowed},
		"touch waived alone":   {"*", "", untouched(securityKey), "no-touch-required"},
		"touch waived by both": {"*", ",no-touch-required", untouched(securityKey), allowed},
		"nothing to touch":     {"*", "", untouched(key("holder")), allowed},
		"unknown option":       {"*", "", certify(t, critical("verify-required", ""), "alice"), "unsupported critical option"},
	} {
		t.Run(name, func(t *testing.T) {
			f := withUsers().authorize("ca", UserKey, c.user, AuthorizedKeysKey, "cert-authority"+c.options+" "+line("ca")).
				allow("grant", `alice: {dial: [web:80]}`)
			expect(t, f.ask("alice", c.cert, "web:80"), c.refusal)
		})
	}
}

func TestAForgedCertificateIsRefused(t *testing.T) {
	f := withUsers().authorize("ca", UserKey, "*", AuthorizedKeysKey, "cert-authority "+line("ca"))
	cert := certify(t, nil, "bob").(*ssh.Certificate)
	cert.ValidPrincipals = []string{"alice"}
	expect(t, f.ask("alice", cert, "login"), "signature")
}

func TestRevokedKeysWinInsideCertificates(t *testing.T) {
	for _, revoked := range []string{ssh.FingerprintSHA256(key("holder")), line("holder"),
		"256 " + ssh.FingerprintSHA256(key("ca")) + " ca (ED25519)"} {
		f := withUsers().authorize("ca", UserKey, "*", AuthorizedKeysKey, "cert-authority "+line("ca")).authorize("lost", RevokedKeysKey, revoked)
		f.expectProblem(t, "")
		expect(t, f.ask("alice", certify(t, nil, "alice"), "login"), "revoked by lost")
	}
}

func TestGroupsGrantByKeyAndRestrictByUser(t *testing.T) {
	f := withUsers("alice").
		authorize("team", UserKey, "alice", GroupsKey, "dba", AuthorizedKeysKey, line("work")).
		authorize("narrow", UserKey, "alice", GroupsKey, "ops", AuthorizedKeysKey, `permitopen="web:1" `+line("work")).
		allow("grant", `{alice: {dial: [web:80]}, "group:dba": {dial: [postgres:5432], deny: [web:80]}, "group:ops": {dial: [web:22]}}`)
	expect(t, f.ask("alice", key("work"), "postgres:5432"), allowed)
	expect(t, f.ask("alice", key("alice"), "postgres:5432"), "no grant")
	expect(t, f.ask("alice", key("alice"), "web:80"), "denied")
	expect(t, f.ask("alice", key("work"), "web:22"), "permitopen")
}

func TestAVerdictEndsWithTheFirstOfKeyAndGrant(t *testing.T) {
	f := withUsers().authorize("keys", UserKey, "alice", AuthorizedKeysKey, `expiry-time="202701151300" `+line("alice")).
		allow("a", `alice: {dial: [web:80], expires: 2027-01-15T12:30:00Z}`).allow("b", `alice: {dial: [web:81]}`)
	for target, want := range map[string]time.Duration{"web:80": 30 * time.Minute, "web:81": time.Hour, "login": time.Hour} {
		if got := f.ask("alice", key("alice"), target).Until.Sub(noon); got != want {
			t.Errorf("%s holds for %s, want %s", target, got, want)
		}
	}
}

func TestAnEditTouchesOnlyItsUsers(t *testing.T) {
	f := withUsers("alice", "bob").authorize("team", UserKey, "carol", GroupsKey, "dba")
	entries, _ := ParseAllows(document("grant", AllowsKey, `{alice: {}, "group:dba": {}}`), AllowsOptions{})
	var touched []string
	f.SetAllows("grant", entries, func(user string) { touched = append(touched, user) })
	if want := []string{"alice", "carol"}; !slices.Equal(touched, want) {
		t.Errorf("touched %v, want %v", touched, want)
	}
}
