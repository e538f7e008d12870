package testbed

import (
	"fmt"
	"os"
	"os/user"
	"testing"
)

// SSHD is a stock OpenSSH server on loopback.
type SSHD struct {
	*Process
	Addr string
	// User is who runs the test, as sshd knows only the system's accounts.
	User string
}

// StartSSHD starts a server that lets client forward, and do nothing else.
func StartSSHD(t testing.TB, client Key, hostKeys ...Key) *SSHD {
	t.Helper()
	program := Program(t, "sshd")
	me, err := user.Current()
	must(t, err)
	if os.Geteuid() == 0 { // as root it needs the folder that its service unit would make
		must(t, os.MkdirAll("/run/sshd", 0o755))
	}
	s := &SSHD{Addr: FreeAddr(t), User: me.Username}
	config := fmt.Sprintf(`ListenAddress %s
AuthorizedKeysFile %q
AuthenticationMethods publickey
MaxSessions 0
StrictModes no
PidFile none
`, s.Addr, TempFile(t, "authorized_keys", client.Line+"\n"))
	for _, key := range hostKeys {
		config += fmt.Sprintf("HostKey %q\n", key.Path)
	}
	s.Process = Start(t, Command(program, "-D", "-e", "-f", TempFile(t, "sshd_config", config)))
	s.Stderr.WaitFor("Server listening")
	return s
}
