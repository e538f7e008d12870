package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/test/testbed"
)

const auditDown = "cannot write its audit log"

func TestABlockedStandardErrorDelaysNeitherACutNorShutdown(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	client := s.login()
	stream := client.Open(s.backend.Addr)
	overflow := func(round string) {
		s.Stderr.Block()
		var entries strings.Builder
		for i := range 20 {
			fmt.Fprintf(&entries, "%s%d: {dial: [%s]}\n", round, i, strings.Repeat("no-port", 30))
		}
		var manifests []string
		for i := range 300 {
			manifests = append(manifests, testbed.Manifest(t, testbed.Allows(fmt.Sprint("invalid-", i), "%s", entries.String())))
		}
		s.dir.Write("invalid.yaml", strings.Join(manifests, "---\n"))
		s.settle()
	}

	overflow("first")
	s.dir.Delete("alice-db")
	stream.WaitClosed()
	client.AssertRefused(s.backend.Addr)
	testbed.Eventually(t, "dropped lines are counted", func() bool {
		return s.Metric(`postern_log_dropped_lines_total{log="diagnostic"}`) > 0
	})
	s.Stderr.Unblock()
	s.WaitLog("log lines were dropped")

	overflow("second")
	assertStopsWhileBlocked(t, s.Gateway)
}

// assertStopsWhileBlocked looks at the process itself, since Wait also waits for the output to be read.
func assertStopsWhileBlocked(t *testing.T, g *testbed.Gateway) {
	t.Helper()
	g.Signal(syscall.SIGTERM)
	testbed.Eventually(t, "the process has exited", func() bool { return syscall.Kill(g.PID(), 0) != nil })
	g.Stdout.Unblock()
	g.Stderr.Unblock()
	if status := g.Wait(); status != 0 {
		t.Errorf("the exit status is %d", status)
	}
}

func TestABlockedAuditLogRefusesWhatIsNewUntilItIsReadAgain(t *testing.T) {
	t.Parallel()
	s := startSite(t, "--drain-timeout", "0s")
	ruleAddr, other := s.forwardByRule(testbed.FreeAddr(t), s.backend.Addr), testbed.StartBackend(t)
	reverseAddr, freeAddr := testbed.FreeAddr(t), testbed.FreeAddr(t)
	s.allow("dial: [%q], listen: [%q, %q]", other.Addr, reverseAddr, freeAddr)
	client := s.login()
	bystander, loser := client.Open(other.Addr), client.Open(s.backend.Addr)
	_, err := client.Listen("tcp", reverseAddr)
	must(t, err)
	block := func() {
		s.Stdout.Block()
		for range 300 { // each denial is a line of 1 KiB
			client.AssertRefused(strings.Repeat("a", 1000) + ":1")
		}
		testbed.Eventually(t, "the metric shows it", func() bool { return s.Metric("postern_audit_up") == 0 })
	}

	block()
	s.WaitLog("refusing new logins", auditDown, "blocked")
	if status, body := s.Get("/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(body, auditDown) {
		t.Errorf("/readyz answers %d %q", status, body)
	}
	if status, _ := s.Get("/healthz"); status != http.StatusOK {
		t.Errorf("/healthz answers %d", status)
	}
	assertMentions(t, refusalOfLogin(t, s.Gateway, s.key), auditDown)
	_, err = client.TryOpen(other.Addr)
	assertMentions(t, fmt.Sprint(err), auditDown)
	assertCannotListen(t, client, freeAddr)
	for _, addr := range []string{ruleAddr, reverseAddr} {
		if conn, err := testbed.TryDial(addr); err == nil { // the reset can be quicker than the dial's return
			testbed.NewStream(t, conn).WaitClosed()
		}
	}
	s.dir.Delete("alice-db")
	loser.WaitClosed()
	bystander.AssertAlive()
	for range 1000 {
		client.AssertRefused(strings.Repeat("a", 1000) + ":1")
	}
	dropped := s.Metric(`postern_log_dropped_lines_total{log="audit"}`)

	s.Stdout.Unblock()
	s.Stdout.WaitFor(`"event":"cut"`, s.backend.Addr)
	s.Stdout.WaitFor(`"event":"dropped"`, fmt.Sprintf(`"count":%d,`, int(dropped)))
	s.WaitLog("the audit log can be written again")
	s.WaitReady()
	s.login().Open(other.Addr).AssertAlive()
	echoing(t, ruleAddr)

	block()
	assertStopsWhileBlocked(t, s.Gateway)
}

// refusalOfLogin returns the banner with which the gateway refuses alice, or "" if it lets her in.
func refusalOfLogin(t *testing.T, g *testbed.Gateway, key testbed.Key) (banner string) {
	config := testbed.ClientConfig("alice", key)
	config.BannerCallback = ssh.BannerCallback(func(message string) error { banner = message; return nil })
	if client, err := testbed.Connect(t, g.SSHAddr, config); err == nil {
		client.Close()
		return ""
	}
	return banner
}

func TestAnAuditLogThatIsFullOrClosedRefusesLoginsWithTheCause(t *testing.T) {
	t.Parallel()
	for cause, open := range map[string]func(*testing.T) *os.File{
		"no space left": func(t *testing.T) *os.File {
			full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
			if err != nil {
				t.Skip("this system has no /dev/full")
			}
			return full
		},
		"broken pipe": func(t *testing.T) *os.File {
			reader, writer, err := os.Pipe()
			must(t, err)
			must(t, reader.Close())
			return writer
		},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			key, stdout := testbed.NewKey(t), open(t)
			defer stdout.Close()
			g := testbed.LaunchGatewayWritingTo(t, stdout, "--dir", testbed.NewDir(t, testbed.Authorized("key", "alice", key.Line)).Path)
			g.WaitLog("refusing new logins", cause)
			assertMentions(t, refusalOfLogin(t, g, key), auditDown, cause)
			if g.Ready() {
				t.Error("the gateway is ready")
			}
			assertStopsWhileBlocked(t, g)
		})
	}
}
