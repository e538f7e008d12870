package testbed

import (
	"fmt"
	"net"
	"os/exec"
	"testing"
)

// SSHConfig returns a file for ssh -F that logs in everywhere with key alone, asks nothing, and
// neither reads nor writes the user's own files. A file, unlike flags, also applies to -J's hops.
func SSHConfig(t testing.TB, key Key) string {
	t.Helper()
	return TempFile(t, "ssh_config", fmt.Sprintf(`IdentityFile %q
IdentitiesOnly yes
IdentityAgent none
BatchMode yes
ExitOnForwardFailure yes
StrictHostKeyChecking no
UserKnownHostsFile /dev/null
GlobalKnownHostsFile /dev/null
`, key.Path))
}

// SSH returns a command that runs stock ssh against the gateway. args follow the destination, so
// they are options and then, if any, a remote command.
func (g *Gateway) SSH(user string, key Key, args ...string) *exec.Cmd {
	g.t.Helper()
	host, port, err := net.SplitHostPort(g.SSHAddr)
	must(g.t, err)
	login := []string{"-F", SSHConfig(g.t, key), "-p", port, user + "@" + host}
	return Command(Program(g.t, "ssh"), append(login, args...)...)
}
