package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestFailingRuleSaysWhyAndDisturbsNoOther(t *testing.T) {
	t.Parallel()
	// Each applies a rule that fails, and returns what one line of near's log must then say.
	for name, fail := range map[string]func(t *testing.T, near, far *peer, addr string) []string{
		"a wrong host key": func(t *testing.T, near, far *peer, addr string) []string {
			wrong := testbed.NewKey(t)
			near.apply(testbed.Rules("broken", "%s", importRule(addr, far.backend.Addr, sshHop("west", far.SSHAddr, wrong))))
			testbed.Dial(t, addr).Close()
			assertLeadsNowhere(t, addr)
			return []string{far.SSHAddr, "host key mismatch", far.identity.Fingerprint, wrong.Fingerprint}
		},
		"a key that is not authorized": func(_ *testing.T, near, far *peer, addr string) []string {
			near.apply(testbed.Rules("broken", "%s", importRule(addr, far.backend.Addr, far.hop("stranger"))))
			return []string{far.SSHAddr, "refused the login", "stranger", near.identity.Fingerprint}
		},
		"a peer that is down": func(t *testing.T, near, far *peer, addr string) []string {
			down := testbed.FreeAddr(t)
			near.apply(testbed.Rules("broken", "%s", importRule(addr, far.backend.Addr, sshHop("west", down, far.identity))))
			return []string{down, "connection refused"}
		},
		"a target that is not granted": func(t *testing.T, near, far *peer, addr string) []string {
			near.apply(testbed.Rules("broken", "%s", importRule(addr, near.backend.Addr, far.hop("west"))))
			testbed.Dial(t, addr).Close()
			assertLeadsNowhere(t, addr)
			return []string{"broken", "refused to dial", near.backend.Addr, "no grant allows west"}
		},
		"a port that is not granted": func(_ *testing.T, near, far *peer, addr string) []string {
			near.apply(testbed.Rules("broken", "%s", exportRule(addr, near.backend.Addr, far.hop("west"))))
			return []string{"broken", "refused to listen", addr, "no grant allows west"}
		},
		"a busy port over there": func(t *testing.T, near, far *peer, addr string) []string {
			testbed.Listen(t, addr)
			far.apply(testbed.Allows("more", "west: {listen: [%q]}", addr))
			near.apply(testbed.Rules("broken", "%s", exportRule(addr, near.backend.Addr, far.hop("west"))))
			return []string{"broken", "refused to listen", addr, "address already in use"}
		},
		"a busy port here": func(t *testing.T, near, far *peer, addr string) []string {
			testbed.Listen(t, addr)
			near.apply(testbed.Rules("broken", "%s", importRule(addr, far.backend.Addr, far.hop("west"))))
			return []string{"broken", addr, "address already in use"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			near, far := startPair(t)
			working := near.imports(far.backend.Addr, far.hop("west"))
			bystander := echoing(t, working)

			near.WaitLog(fail(t, near, far, testbed.FreeAddr(t))...)
			bystander.AssertAlive()
			echoing(t, working)
			far.assertLogins("west", 1)
			if !near.Ready() {
				t.Error("one failing rule made the gateway unready")
			}
		})
	}
}

func TestExportToABusyPortOfSSHDSaysWhyAndServesOnceItIsFree(t *testing.T) {
	t.Parallel()
	near, addr := startPeer(t), testbed.FreeAddr(t)
	// Asked for 127.0.0.1, sshd would settle for ::1, so both are taken where both exist.
	squatter := testbed.Listen(t, ":"+testbed.Port(addr))
	near.setRules(exportRule(addr, near.backend.Addr, sshdHop(t, near)))
	near.WaitLog("refused to listen", addr, "busy")

	squatter.Close()
	waitEchoing(t, addr)
}

func TestHopsThatRunACommandAreRefused(t *testing.T) {
	t.Parallel()
	near := startPeer(t, "--ferry-compat", "--label-key", testbed.LabelKey)
	trace, addr := filepath.Join(t.TempDir(), "ran"), testbed.FreeAddr(t)
	for _, scheme := range []string{"cmd", "nc"} {
		hop := scheme + ":touch " + trace
		near.apply(
			testbed.Rules(scheme+"-import", "%s", importRule(addr, near.backend.Addr, hop)),
			testbed.Rules(scheme+"-export", "%s", exportRule(addr, near.backend.Addr, hop)))
		near.WaitLog(scheme+"-import: tunnel", "proxy[1]", "would run a command")
		near.WaitLog(scheme+"-export: tunnel", "bind[1]", "would run a command")
	}
	near.setRules()
	assertLeadsNowhere(t, addr)
	if _, err := os.Stat(trace); err == nil {
		t.Error("the command was run")
	}
}

func TestPasswordsNeverReachTheLogs(t *testing.T) {
	t.Parallel()
	near, far := startPeer(t, "--verbose"), startPeer(t)
	far.admit("west", near.identity, "dial: [%q]", far.backend.Addr)
	right, wrong := rand.Text(), rand.Text()
	for scheme, refusal := range map[string]string{"socks5": "authentication failed", "http": "407"} {
		proxy := testbed.Proxy{Scheme: scheme, User: "west", Password: right}.Start(t)
		echoing(t, near.imports(far.backend.Addr, proxy.String()))
		echoing(t, near.imports(far.backend.Addr, far.hop("west"), proxy.String()))

		proxy.User = url.UserPassword("west", wrong)
		assertLeadsNowhere(t, near.imports(far.backend.Addr, proxy.String()))
		near.WaitLog("the rule fails", proxy.Host, refusal)
		near.Stdout.WaitFor(proxy.Host, refusal)
		near.imports(far.backend.Addr, far.hop("west"), proxy.String())
		near.WaitLog("cannot link", proxy.Host, refusal)
	}

	addr, login := testbed.FreeAddr(t), "west:"+right+"@"
	for name, invalid := range map[string]string{
		"bad-port":    importRule(addr, far.backend.Addr, "socks5://"+login+"127.0.0.1:port"),
		"bad-scheme":  importRule(addr, far.backend.Addr, "socks4://"+login+"127.0.0.1:1"),
		"bad-escape":  importRule(addr, far.backend.Addr, "http://west:"+right+"%zz@127.0.0.1:1"),
		"ssh-login":   importRule(addr, far.backend.Addr, "ssh://"+login+far.SSHAddr),
		"as-target":   importRule(addr, "socks5://"+login+"127.0.0.1:1"),
		"as-listener": importRule("socks5://"+login+"127.0.0.1:1", far.backend.Addr),
		"as-exporter": exportRule(addr, far.backend.Addr, "socks5://"+login+"127.0.0.1:1"),
	} {
		near.dir.Apply(testbed.Rules(name, "%s", invalid))
		near.WaitLog(name + ": tunnel")
	}

	_, metrics := near.Get("/metrics")
	near.Kill() // so that the logs are whole
	for line := range strings.Lines(near.Stdout.String() + near.Stderr.String() + metrics) {
		for _, password := range []string{right, wrong} {
			if strings.Contains(strings.ToUpper(line), password) ||
				strings.Contains(line, base64.StdEncoding.EncodeToString([]byte("west:"+password))) {
				t.Errorf("a password shows in: %s", line)
			}
		}
	}
}
