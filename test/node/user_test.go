//go:build node

package node

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// user is a person with stock ssh, on the node's own network.
type user struct {
	t    *testing.T
	name string
	key  testbed.Key
}

// grant makes a user who may dial the targets, once every replica enforces that.
func (n *namespace) grant(name string, targets ...string) user {
	n.t.Helper()
	u := user{t: n.t, name: name, key: testbed.NewKey(n.t)}
	keyFile := testbed.TempFile(n.t, name+".pub", u.key.Line+"\n")
	n.postern(append([]string{"grant", name, "--key", keyFile, "--wait"}, targets...)...)
	return u
}

// shell returns a command that runs a line as the user would paste it. ssh uses their key alone.
func (u user) shell(line string) *exec.Cmd {
	cmd := testbed.Command("bash", "-c", `ssh() { exec ssh -F "$SSH_CONFIG" -o ConnectionAttempts=30 "$@"; }; `+line)
	cmd.Env = append(os.Environ(), "SSH_CONFIG="+testbed.SSHConfig(u.t, u.key))
	return cmd
}

// ssh starts ssh to the gateway at host:port.
func (u user) ssh(gateway, options string) *testbed.Process {
	u.t.Helper()
	return testbed.Start(u.t, u.shell("ssh "+options+" ssh://"+u.name+"@"+gateway))
}

// waitAnswer waits until a request to host:port, from the node's own network, leads to the named pod.
func waitAnswer(t *testing.T, addr, pod string) {
	t.Helper()
	client := &http.Client{Timeout: testbed.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	waitFor(t, answerOf(pod), func() (string, error) {
		response, err := testbed.Request(client, http.MethodGet, "http://"+addr)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return string(body), err
	})
}
