package e2e

import (
	"encoding/json"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// drain sends SIGTERM and waits until the gateway is unready and has closed its SSH port.
func (s *site) drain() {
	s.t.Helper()
	s.Signal(syscall.SIGTERM)
	testbed.Eventually(s.t, "the gateway is unready", func() bool { return !s.Ready() })
	waitReleased(s.t, s.SSHAddr)
}

func (s *site) assertExitsCleanly() {
	s.t.Helper()
	if code := s.Wait(); code != 0 {
		s.t.Fatalf("the gateway exited with %d", code)
	}
}

func TestSIGTERMStopsAcceptingAndWaitsForTheLastStream(t *testing.T) {
	t.Parallel()
	s := startSite(t, "--drain-timeout", "1h")
	ruled := s.forwardByRule(testbed.FreeAddr(t), s.backend.Addr)
	client := s.login()
	streams := []*testbed.Stream{client.Open(s.backend.Addr), echoing(t, ruled)}

	s.drain()
	waitReleased(t, ruled)
	testbed.Eventually(t, "an open login gets no new stream", func() bool {
		stream, err := client.TryOpen(s.backend.Addr)
		if err == nil {
			stream.Close()
		}
		return err != nil
	})
	if status, _ := s.Get("/healthz"); status != http.StatusOK {
		t.Errorf("/healthz gives %d during the drain", status)
	}
	for _, stream := range streams {
		stream.AssertAlive()
		stream.Close()
	}
	s.assertExitsCleanly()
}

func TestDrainTimeoutCutsWhatIsLeft(t *testing.T) {
	t.Parallel()
	s := startSite(t, "--drain-timeout", "200ms")
	stream := s.login().Open(s.backend.Addr)
	stream.AssertAlive()

	s.Signal(syscall.SIGTERM)
	s.assertExitsCleanly()
	stream.WaitClosed()
	if s.backend.Last().WaitEnded() == nil {
		t.Error("the backend saw a clean end, want a reset")
	}
}

func TestIdleLoginsDoNotHoldUpTheDrain(t *testing.T) {
	t.Parallel()
	s := startSite(t, "--drain-timeout", "1h")
	s.ssh().Stdout.WaitFor(s.backend.Addr)
	testbed.Dial(t, s.SSHAddr) // stuck in its handshake

	s.Signal(syscall.SIGTERM)
	s.assertExitsCleanly()
}

func TestRevocationStillWorksDuringTheDrain(t *testing.T) {
	t.Parallel()
	s, other := startSite(t, "--drain-timeout", "1h"), testbed.StartBackend(t)
	s.allow("dial: [%q]", other.Addr)
	client := s.login()
	loser, bystander := client.Open(other.Addr), client.Open(s.backend.Addr)

	s.drain()
	s.dir.Delete("alice-more")
	loser.WaitClosed()
	bystander.AssertAlive()
}

func TestAdminPortServesOnlyProbesAndMetricsThatNameNoUser(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	s.login().Open(s.backend.Addr).AssertAlive()

	for path, want := range map[string]int{
		"/healthz": http.StatusOK, "/readyz": http.StatusOK, "/metrics": http.StatusOK,
		"/": http.StatusNotFound, "/debug/pprof/": http.StatusNotFound,
	} {
		if status, body := s.Get(path); status != want || strings.Contains(body, "alice") {
			t.Errorf("%s gives %d, want %d and no user's name:\n%s", path, status, want, body)
		}
	}
}

func TestEnvironmentSetsFlagsAndTheCommandLineWins(t *testing.T) {
	t.Parallel()
	key, fromFlag, fromEnv := testbed.NewKey(t), testbed.FreeAddr(t), testbed.FreeAddr(t)
	relabelled := testbed.Authorized("alice-key", "alice", key.Line)
	relabelled.Labels = map[string]string{"example.com/kind": "authorized"}
	dir := testbed.NewDir(t, relabelled, testbed.Authorized("bob-key", "bob", key.Line))

	cmd := testbed.Postern(t, "run", "--ssh-listen", fromFlag)
	cmd.Env = append(cmd.Env,
		"POSTERN_DIR="+dir.Path,
		"POSTERN_SSH_LISTEN="+fromEnv,
		"POSTERN_ADMIN_LISTEN=127.0.0.1:0",
		"POSTERN_IDENTITY="+filepath.Join(t.TempDir(), "identity"),
		"POSTERN_LABEL_KEY=example.com/kind",
		"POSTERN_LOG_FORMAT=json",
		// Kubernetes sets these in every pod beside a Service named postern.
		"POSTERN_PORT=tcp://192.0.2.1:2222", "POSTERN_SERVICE_PORT=2222")
	gateway := testbed.Start(t, cmd)

	gateway.Stderr.WaitFor("listening for SSH", fromFlag)
	_, err := testbed.Connect(t, fromFlag, testbed.ClientConfig("alice", key))
	must(t, err)
	if _, err := testbed.Connect(t, fromFlag, testbed.ClientConfig("bob", key)); err == nil {
		t.Error("the default label still counts")
	}
	for _, line := range gateway.Stderr.Lines() {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
}

func TestBadEnvironmentValueIsNamed(t *testing.T) {
	t.Parallel()
	cmd := testbed.GatewayCommand(t, "--dir", t.TempDir())
	cmd.Env = append(cmd.Env, "POSTERN_DRAIN_TIMEOUT=soon")
	assertFails(t, cmd, "POSTERN_DRAIN_TIMEOUT")
}

func TestAMisspeltVariableStopsTheStart(t *testing.T) {
	t.Parallel()
	cmd := testbed.GatewayCommand(t, "--dir", t.TempDir())
	cmd.Env = append(cmd.Env, "POSTERN_MAX_STALENES=10m")
	assertFails(t, cmd, "POSTERN_MAX_STALENES ", "did you mean POSTERN_MAX_STALENESS?")
}

func TestStartThatCannotWorkFailsAndSaysWhy(t *testing.T) {
	t.Parallel()
	dir, busy := t.TempDir(), testbed.StartBackend(t).Addr
	missing := filepath.Join(dir, "missing")

	assertFails(t, testbed.GatewayCommand(t, "--dir", missing), missing+": no such file or directory\n")
	assertFails(t, testbed.GatewayCommand(t, "--dir", dir, "--ssh-listen", busy), busy, "address already in use")
	assertFails(t, testbed.GatewayCommand(t, "--dir", dir, "--admin-listen", busy), busy, "address already in use")
	assertFails(t, testbed.GatewayCommand(t, "--dir", dir, "--log-format", "xml"), "xml", "json")
	assertFails(t, testbed.GatewayCommand(t, "--dir", dir, "--label-key", "not a label"), "not a label")
}

func assertFails(t *testing.T, cmd *exec.Cmd, explanation ...string) {
	t.Helper()
	process := testbed.Run(t, cmd)
	if process.Wait() == 0 {
		t.Errorf("%s succeeded", cmd)
	}
	assertMentions(t, process.Stderr.String(), explanation...)
	if strings.Contains(process.Stderr.String(), "draining") {
		t.Errorf("%s drains what it never served", cmd)
	}
}
