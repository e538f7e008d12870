package compat

import (
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestConnectForwardsNamedTargetsThroughTheRelease(t *testing.T) {
	t.Parallel()
	key, hostKey, db, local := testbed.NewKey(t), testbed.NewKey(t), testbed.StartBackend(t), testbed.FreeAddr(t)
	dir := testbed.NewDir(t, testbed.Authorized("alice", "alice", key.Line), testbed.Allows("db", "alice: {dial: [%q]}", db.Addr))
	gateway := released(t).startOn(t, dir, "--identity", hostKey.Path, "--ssh-listen", testbed.FreeAddr(t))
	knownHosts := testbed.TempFile(t, "known_hosts", testbed.KnownHostsLine(gateway.SSHAddr, hostKey))
	connect := func(args ...string) *testbed.Process {
		return testbed.Start(t, testbed.ConnectCommand(t, append(args, "-i", key.Path, "--known-hosts", knownHosts)...))
	}
	alice := "alice@" + gateway.SSHAddr
	connect(alice).Stderr.WaitFor("runs an earlier release", "or name them")
	connect(alice, "--token-file", testbed.TempFile(t, "token", "token")).Stderr.WaitFor("earlier release, which takes no token")

	client := connect(alice, testbed.Port(local)+":"+db.Addr)
	testbed.Dial(t, local).AssertAlive()
	gateway.Restart()
	stream := testbed.Dial(t, local)
	stream.AssertAlive()
	dir.Delete("db")
	stream.WaitClosed()
	client.Stderr.WaitFor(db.Addr + ": closed: ")
}
