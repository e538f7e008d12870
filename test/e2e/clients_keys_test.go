package e2e

import (
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestParamikoWithAWrongFirstKeyGetsInOrTheLogSaysWhyNot(t *testing.T) {
	t.Parallel()
	const python = "/usr/bin/python3"
	if testbed.Run(t, withoutHome(t, python, "-c", "import paramiko")).Wait() != 0 {
		testbed.Skip(t, "%s has no paramiko", python)
	}
	s, wrong, right := startSite(t), testbed.Keygen(t, "-t", "ecdsa"), testbed.Keygen(t, "-t", "ecdsa")
	s.apply(testbed.Authorized("alice-key", "alice", right.Line))
	const script = `
import sys, paramiko
client = paramiko.SSHClient()
client.set_missing_host_key_policy(paramiko.AutoAddPolicy())
client.connect("127.0.0.1", int(sys.argv[1]), "alice", key_filename=sys.argv[2:], allow_agent=False, look_for_keys=False, auth_timeout=5)`
	if testbed.Run(t, withoutHome(t, python, "-c", script, testbed.Port(s.SSHAddr), wrong.Path, right.Path)).Wait() != 0 {
		s.WaitLog("no login", "paramiko", "offer only the right key")
		s.Stdout.WaitFor(`"event":"denial"`, "offer only the right key")
	}
}
