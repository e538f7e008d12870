package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/test/testbed"
)

// withoutHome returns a command for a client that finds no settings or agent, and leaves nothing in
// the user's home.
func withoutHome(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := testbed.Command(testbed.Program(t, program), args...)
	home := t.TempDir()
	cmd.Env = append(os.Environ(), "HOME="+home, "PUTTYDIR="+home, "SSH_AUTH_SOCK=")
	return cmd
}

func TestPlinkForwardsBesideAShellWithATerminal(t *testing.T) {
	t.Parallel()
	s, local, key := startSite(t), testbed.FreeAddr(t), filepath.Join(t.TempDir(), "key.ppk")
	remote := s.grantedAddr()
	testbed.MustRun(t, withoutHome(t, "puttygen", s.key.Path, "-o", key))

	plink := testbed.Start(t, withoutHome(t, "plink", "-batch", "-t", "-no-antispoof", "-i", key,
		"-hostkey", hostKey(t, s.Gateway, ssh.KeyAlgoED25519), "-P", testbed.Port(s.SSHAddr),
		"-L", local+":"+s.backend.Addr, "-R", remote+":"+s.backend.Addr, "alice@127.0.0.1"))
	plink.Stdout.WaitFor(s.backend.Addr)
	echoing(t, local)
	echoing(t, remote)
}

func TestDropbearForwards(t *testing.T) {
	t.Parallel()
	s, local, key := startSite(t), testbed.FreeAddr(t), filepath.Join(t.TempDir(), "key.dropbear")
	remote := s.grantedAddr()
	// dropbearconvert rejects keys that lack the comment and padding of ssh-keygen's.
	original := testbed.Keygen(t, "-t", "ed25519")
	s.apply(testbed.Authorized("alice-key", "alice", original.Line))
	testbed.MustRun(t, withoutHome(t, "dropbearconvert", "openssh", "dropbear", original.Path, key))

	testbed.Start(t, withoutHome(t, "dbclient", "-y", "-y", "-N", "-i", key, "-p", testbed.Port(s.SSHAddr),
		"-L", local+":"+s.backend.Addr, "-R", remote+":"+s.backend.Addr, "alice@127.0.0.1"))
	echoing(t, local)
	echoing(t, remote)
}

func TestParamikoForwardsWithAnRSAKey(t *testing.T) {
	t.Parallel()
	// Debian's package is for the system's Python, which need not be first on PATH.
	const python = "/usr/bin/python3"
	if testbed.Run(t, withoutHome(t, python, "-c", "import paramiko")).Wait() != 0 {
		testbed.Skip(t, "%s has no paramiko", python)
	}
	s, key := startSite(t), testbed.Keygen(t, "-t", "rsa", "-b", "2048")
	s.apply(testbed.Authorized("alice-key", "alice", key.Line))

	cmd := withoutHome(t, python, "testdata/forward.py", testbed.Port(s.SSHAddr), key.Path, testbed.Port(s.backend.Addr))
	cmd.Stdin = strings.NewReader("there and back")
	if got := testbed.MustRun(t, cmd); got != "there and back" {
		t.Fatalf("paramiko got %q", got)
	}
}

func TestOldJSchForwardsWithoutSupportForEd25519(t *testing.T) {
	t.Parallel()
	const jar = "/usr/share/java/jsch.jar"
	if _, err := os.Stat(jar); err != nil {
		testbed.Skip(t, "JSch is not installed: %v", err)
	}
	testbed.Program(t, "javac") // java needs a JDK to run a source file
	s, local, key := startSite(t), testbed.FreeAddr(t), testbed.Keygen(t, "-t", "ecdsa", "-m", "PEM")
	s.apply(testbed.Authorized("alice-key", "alice", key.Line))

	testbed.Start(t, withoutHome(t, "java", "-XX:TieredStopAtLevel=1", "-cp", jar, "testdata/Forward.java",
		testbed.Port(s.SSHAddr), key.Path, testbed.Port(local), testbed.Port(s.backend.Addr)))
	echoing(t, local)
}
