package signin

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/test/testbed"
)

// withoutHome returns a command for a client that finds no settings or agent, and leaves nothing in the user's home.
func withoutHome(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := testbed.Command(testbed.Program(t, program), args...)
	home := t.TempDir()
	cmd.Env = append(os.Environ(), "HOME="+home, "PUTTYDIR="+home, "SSH_AUTH_SOCK=")
	return cmd
}

// None of these clients is shown a prompt, which many database tools cannot do.
func TestEachClientLogsInWithAKeyThatWasSignedInAtAnotherReplica(t *testing.T) {
	t.Parallel()
	s, follower := startPair(t)
	s.apply(s.corp("user", `claims.email.split("@")[0]`)) // the scripts of test/e2e log in as alice
	key := testbed.Keygen(t, "-t", "ecdsa", "-m", "PEM")
	testbed.Eventually(t, "the key is signed in as alice", func() bool {
		page := s.Login("me", key).TrySignIn(s.provider, "corp", testbed.Person("alice", "dba"))
		return strings.Contains(page.Text, " alice@127.0.0.1")
	})
	var hostKey string
	config := testbed.ClientConfig("alice", key)
	config.HostKeyAlgorithms = []string{ssh.KeyAlgoED25519}
	config.HostKeyCallback = func(_ string, _ net.Addr, key ssh.PublicKey) error {
		hostKey = ssh.FingerprintSHA256(key)
		return nil
	}
	testbed.Retry(t, "the follower knows the key", func() (*testbed.Client, error) { return testbed.Connect(t, follower.SSHAddr, config) })
	port, target := testbed.Port(follower.SSHAddr), testbed.Port(s.db.Addr)

	t.Run("OpenSSH", func(t *testing.T) {
		local := testbed.FreeAddr(t)
		testbed.Start(t, follower.SSH("alice", key, "-N", "-L", local+":"+s.db.Addr))
		echoing(t, local)
	})
	t.Run("PuTTY", func(t *testing.T) {
		local, ppk := testbed.FreeAddr(t), filepath.Join(t.TempDir(), "key.ppk")
		testbed.MustRun(t, withoutHome(t, "puttygen", key.Path, "-o", ppk))
		plink := func(args ...string) *exec.Cmd {
			return withoutHome(t, "plink", append([]string{"-batch", "-i", ppk, "-hostkey", hostKey, "-P", port}, args...)...)
		}
		testbed.Start(t, plink("-N", "-L", local+":"+s.db.Addr, "alice@127.0.0.1"))
		echoing(t, local)
		assertContains(t, testbed.MustRun(t, plink("me@127.0.0.1", "whoami")), "alice", "dba")
	})
	t.Run("paramiko", func(t *testing.T) {
		const python = "/usr/bin/python3" // Debian's package is for the system's Python
		if testbed.Run(t, withoutHome(t, python, "-c", "import paramiko")).Wait() != 0 {
			testbed.Skip(t, "%s has no paramiko", python)
		}
		cmd := withoutHome(t, python, testbed.RepoPath("test/e2e/testdata/forward.py"), port, key.Path, target)
		cmd.Stdin = strings.NewReader("there and back")
		assertContains(t, testbed.MustRun(t, cmd), "there and back")
	})
	t.Run("JSch", func(t *testing.T) {
		const jar = "/usr/share/java/jsch.jar"
		if _, err := os.Stat(jar); err != nil {
			testbed.Skip(t, "JSch is not installed: %v", err)
		}
		testbed.Program(t, "javac") // java needs a JDK to run a source file
		local := testbed.FreeAddr(t)
		testbed.Start(t, withoutHome(t, "java", "-XX:TieredStopAtLevel=1", "-cp", jar, testbed.RepoPath("test/e2e/testdata/Forward.java"),
			port, key.Path, testbed.Port(local), target))
		echoing(t, local)
	})
}
