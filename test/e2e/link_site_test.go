package e2e

import (
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// peer is a site whose identity the test knows, so that it can link to others and be linked to.
type peer struct {
	*site

	identity testbed.Key
}

func startPeer(t *testing.T, args ...string) *peer {
	t.Helper()
	identity := testbed.NewKey(t)
	return &peer{startSite(t, append([]string{"--identity", identity.Path}, args...)...), identity}
}

// startPair starts two gateways. near may log in to far as west, and dial far's backend.
func startPair(t *testing.T) (near, far *peer) {
	t.Helper()
	near, far = startPeer(t), startPeer(t)
	far.admit("west", near.identity, "dial: [%q]", far.backend.Addr)
	return near, far
}

// admit lets key log in as user, and grants the user an entry in the ConfigMap USER-grant.
func (p *peer) admit(user string, key testbed.Key, format string, args ...any) {
	p.t.Helper()
	p.apply(testbed.Allows(user+"-grant", user+": {"+format+"}", args...), testbed.Authorized(user+"-key", user, key.Line))
}

// hop returns the pinned hop that logs in to p as user.
func (p *peer) hop(user string) string { return sshHop(user, p.SSHAddr, p.identity) }

// hopOverRelay is hop over a network that the test can break.
func (p *peer) hopOverRelay(user string) (string, *testbed.Relay) {
	network := testbed.StartRelay(p.t, p.SSHAddr)
	return sshHop(user, network.Addr, p.identity), network
}

// setRules replaces the ConfigMap tunnel, and waits until that is enforced, by adding a rule whose effect it can observe.
func (p *peer) setRules(rules ...string) {
	p.t.Helper()
	marker := testbed.FreeAddr(p.t)
	p.dir.Apply(testbed.Rules("tunnel", "%s", strings.Join(rules, "")+rule(marker, p.SSHAddr)))
	testbed.Dial(p.t, marker).Close()
}

// imports gives p a single rule, which forwards a new port to target, and returns the address to connect to.
func (p *peer) imports(target string, hops ...string) string {
	p.t.Helper()
	addr := testbed.FreeAddr(p.t)
	p.setRules(importRule(addr, target, hops...))
	return addr
}

// audited counts a user's events of one type in p's audit log.
func (p *peer) audited(event, user string) int {
	return len(p.Stdout.Lines(fmt.Sprintf(`"event":%q`, event), fmt.Sprintf(`"user":%q`, user)))
}

// assertLogins fails the test unless the user has logged in so many times in all.
func (p *peer) assertLogins(user string, want int) {
	p.t.Helper()
	// The log is in order, so whatever happened before this login is in it once this is.
	key, witness := testbed.NewKey(p.t), "witness"+testbed.Port(testbed.FreeAddr(p.t))
	p.dir.Apply(testbed.Authorized("witness", witness, key.Line))
	p.Login(witness, key).Close()
	p.Stdout.WaitFor(`"event":"login"`, witness)
	if got := p.audited("login", user); got != want {
		p.t.Errorf("%s logged in %d times, want %d", user, got, want)
	}
}

func sshHop(user, addr string, pins ...testbed.Key) string {
	parameters := make([]string, len(pins))
	for i, pin := range pins {
		parameters[i] = "host_key=" + pin.Fingerprint
	}
	return fmt.Sprintf("ssh://%s@%s?%s", user, addr, strings.Join(parameters, "&"))
}

// importRule listens here, and dials target beyond the hops.
func importRule(bind, target string, hops ...string) string {
	return fmt.Sprintf("- {bind: %s, proxy: %s}\n", ruleEnd(bind), ruleEnd(target, hops...))
}

// exportRule listens beyond the hops, and dials target here.
func exportRule(bind, target string, hops ...string) string {
	return fmt.Sprintf("- {bind: %s, proxy: %s}\n", ruleEnd(bind, hops...), ruleEnd(target))
}

func ruleEnd(addr string, hops ...string) []byte {
	list, _ := json.Marshal(append([]string{spelt(addr)}, hops...)) // strings cannot fail
	return list
}

// waitEchoing is like echoing, but retries until the link or the grant is in place.
func waitEchoing(t *testing.T, addr string) *testbed.Stream {
	t.Helper()
	return testbed.Retry(t, addr+" leads to a backend", func() (*testbed.Stream, error) {
		stream := testbed.Dial(t, addr)
		return stream, stream.Echo()
	})
}

// assertLeadsNowhere fails the test if a new connection to addr reaches a backend.
func assertLeadsNowhere(t *testing.T, addr string) {
	t.Helper()
	if conn, err := testbed.TryDial(addr); err == nil && testbed.NewStream(t, conn).Echo() == nil {
		t.Fatalf("%s leads to a backend", addr)
	}
}

// needLoopbackRange skips a test that uses addresses such as 127.0.0.2 where they need setting up.
func needLoopbackRange(t *testing.T) {
	t.Helper()
	if runtime.GOOS != "linux" {
		testbed.Skip(t, "only Linux has all of 127.0.0.0/8")
	}
}
