// Package connect tests postern connect against gateways that run on folders.
package connect

import (
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so run more in parallel than there are cores. A -parallel flag overrides this.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	testbed.Main(m)
}

// A site is a gateway that keeps its address when it restarts. alice may log in with key, and dial db.
type site struct {
	*testbed.Gateway

	t            *testing.T
	dir          *testbed.Dir
	key, hostKey testbed.Key
	db           *testbed.Backend
	// local is a free address, and forward is the argument that leads it to db.
	local, forward string
}

func newSite(t *testing.T) *site {
	t.Helper()
	t.Parallel()
	s := &site{t: t, key: testbed.NewKey(t), hostKey: testbed.NewKey(t), db: testbed.StartBackend(t), local: testbed.FreeAddr(t)}
	s.forward = testbed.Port(s.local) + ":" + s.db.Addr
	s.dir = testbed.NewDir(t, testbed.Authorized("alice-key", "alice", s.key.Line),
		testbed.Allows("alice-db", "alice: {dial: [%q]}", s.db.Addr))
	return s
}

func (s *site) start(args ...string) *site {
	s.t.Helper()
	s.Gateway = s.replica(append([]string{"--ssh-listen", testbed.FreeAddr(s.t)}, args...)...)
	return s
}

func (s *site) replica(args ...string) *testbed.Gateway {
	s.t.Helper()
	common := []string{"--dir", s.dir.Path, "--state-dir", s.t.TempDir(), "--identity", s.hostKey.Path}
	return testbed.StartGateway(s.t, append(common, args...)...)
}

// writeSSHFile writes a file in the user's ~/.ssh, and returns its path.
func (s *site) writeSSHFile(name, text string) string {
	s.t.Helper()
	path := filepath.Join(testbed.Home(s.t), ".ssh", name)
	must(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(s.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// trust makes the user's known_hosts have the gateway's key at an address.
func (s *site) trust(addr string) string {
	s.t.Helper()
	return s.writeSSHFile("known_hosts", testbed.KnownHostsLine(addr, s.hostKey))
}

// asAlice returns the command with which alice connects to an address that she trusts.
func (s *site) asAlice(addr string, args ...string) *exec.Cmd {
	s.t.Helper()
	s.trust(addr)
	return testbed.ConnectCommand(s.t, append([]string{"alice@" + addr, "-i", s.key.Path}, args...)...)
}

// connected starts a command, and waits until its ports are open.
func connected(t *testing.T, cmd *exec.Cmd) *testbed.Process {
	t.Helper()
	p := testbed.Start(t, cmd)
	p.Stderr.WaitFor("connected to")
	return p
}

// assertFails runs a command that must exit with 1, and say each of parts.
func assertFails(t *testing.T, cmd *exec.Cmd, parts ...string) string {
	t.Helper()
	p := testbed.Start(t, cmd)
	if status := p.Wait(); status != 1 {
		t.Errorf("exited with %d, want 1", status)
	}
	assertMentions(t, p.Stderr.String(), parts...)
	return p.Stderr.String()
}

// open makes one attempt to connect, because a port that refuses a connection is a failure.
func open(t *testing.T, addr string) *testbed.Stream {
	t.Helper()
	conn, err := testbed.TryDial(addr)
	must(t, err)
	return testbed.NewStream(t, conn)
}

func echoing(t *testing.T, addr string) *testbed.Stream {
	t.Helper()
	stream := open(t, addr)
	stream.AssertAlive()
	return stream
}

func assertReset(t *testing.T, stream *testbed.Stream) {
	t.Helper()
	must(t, stream.SetReadDeadline(time.Now().Add(testbed.Patience)))
	if _, err := io.ReadAll(stream); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("the stream ended with %v, want a reset", err)
	}
}

// assertRefused checks that a new connection is reset, which may happen before the dial has returned.
func assertRefused(t *testing.T, addr string) {
	t.Helper()
	if conn, err := testbed.TryDial(addr); !errors.Is(err, syscall.ECONNRESET) {
		must(t, err)
		assertReset(t, testbed.NewStream(t, conn))
	}
}

func assertMentions(t *testing.T, text string, parts ...string) {
	t.Helper()
	if i := slices.IndexFunc(parts, func(part string) bool { return !strings.Contains(text, part) }); i >= 0 {
		t.Errorf("want %q in:\n%s", parts[i], text)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
