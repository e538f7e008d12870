package connect

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern-dev/postern/test/testbed"
)

// A terminal is the user's side of a pseudo-terminal.
type terminal struct {
	*testbed.Process

	t      *testing.T
	master *os.File
}

func startOnTerminal(t *testing.T, cmd *exec.Cmd) terminal {
	t.Helper()
	descriptor, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	must(t, err)
	master := os.NewFile(uintptr(descriptor), "terminal")
	t.Cleanup(func() { master.Close() })
	must(t, unix.IoctlSetPointerInt(descriptor, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(descriptor, unix.TIOCGPTN)
	must(t, err)
	slave, err := os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { slave.Close() })
	cmd.Stdin, cmd.SysProcAttr = slave, &syscall.SysProcAttr{Setctty: true}
	return terminal{testbed.Start(t, cmd), t, master}
}

// answer waits for a question, and returns what was shown up to it.
func (u terminal) answer(question, typed string) (shown string) {
	u.t.Helper()
	must(u.t, u.master.SetReadDeadline(time.Now().Add(testbed.Patience)))
	for chunk := make([]byte, 1024); !strings.Contains(shown, question); {
		n, err := u.master.Read(chunk)
		if err != nil {
			u.t.Fatalf("waiting for %q after %q: %v", question, shown, err)
		}
		shown += string(chunk[:n])
	}
	_, err := u.master.WriteString(typed)
	must(u.t, err)
	return shown
}

func TestOnATerminalItAsksAboutTheHostKeyAndForThePassphraseOnce(t *testing.T) {
	s := newSite(t).start()
	lock(t, s.key.Path, "open sesame")
	const hashed = "|1|AAAAAAAAAAAAAAAAAAAAAAAAAAA=|AAAAAAAAAAAAAAAAAAAAAAAAAAA= "
	before := hashed + testbed.NewKey(t).Line
	file := s.writeSSHFile("known_hosts", before)
	start := func() terminal {
		return startOnTerminal(t, testbed.ConnectCommand(t, "alice@"+s.SSHAddr, "-i", s.key.Path, s.forward))
	}
	for _, typed := range []string{"no\n", "\n", testbed.NewKey(t).Fingerprint + "\n", "\x03"} {
		refusing := start()
		assertMentions(t, refusing.answer("Trust it", typed), s.hostKey.Fingerprint)
		if status := refusing.Wait(); status != 1 || testbed.ReadFile(t, file) != before {
			t.Fatalf("after %q it exited with %d, and known_hosts is %q", typed, status, testbed.ReadFile(t, file))
		}
	}

	client := start()
	client.answer("Trust it", "yes\n")
	client.answer("passphrase for "+s.key.Path, "wrong\n")
	client.answer("passphrase for "+s.key.Path, "open sesame\n")
	client.Stderr.WaitFor("connected to")
	found := testbed.MustRun(t, testbed.Command(testbed.Program(t, "ssh-keygen"), "-F", "[127.0.0.1]:"+testbed.Port(s.SSHAddr), "-f", file))
	assertMentions(t, found, "line 2", "|1|", s.hostKey.Line)

	s.Restart()
	echoing(t, s.local)
}
