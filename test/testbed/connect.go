package testbed

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh/knownhosts"
)

// KnownHostsLine returns the line of known_hosts for a host key at host:port.
func KnownHostsLine(addr string, hostKey Key) string {
	return knownhosts.Normalize(addr) + " " + hostKey.Line + "\n"
}

// ConnectCommand returns postern connect with args. It reaches neither the agent nor the browser of whoever runs the tests.
func ConnectCommand(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := Postern(t, append([]string{"connect"}, args...)...)
	cmd.Env = append(cmd.Env, "SSH_AUTH_SOCK=", "BROWSER="+filepath.Join(cmd.Dir, "no-browser"))
	return cmd
}

// ForwardedAddr returns the local address that postern connect has printed for a target, once it has.
func ForwardedAddr(output *Output, target string) string {
	output.process.t.Helper()
	_, rest, _ := strings.Cut(output.WaitFor("localhost:", " "+target), "localhost:")
	return "127.0.0.1:" + strings.Fields(rest)[0]
}
