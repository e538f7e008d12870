package bench

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// BenchmarkConnectAfterOutage measures the time from the return of a gateway to an echo through postern connect. The
// baseline is an ssh -L that is started at that very moment. Each outage lasts until the waits between attempts are at their longest.
func BenchmarkConnectAfterOutage(b *testing.B) {
	key, hostKey, db := testbed.NewKey(b), testbed.NewKey(b), testbed.StartBackend(b).Addr
	dir := testbed.NewDir(b, testbed.Authorized("alice", "alice", key.Line), testbed.Allows("db", "alice: {dial: [%q]}", db))
	gateway := testbed.StartGateway(b, "--dir", dir.Path, "--identity", hostKey.Path)
	network, local := testbed.StartRelay(b, gateway.SSHAddr), testbed.FreeAddr(b)
	knownHosts := testbed.TempFile(b, "known_hosts", testbed.KnownHostsLine(network.Addr, hostKey))
	testbed.Start(b, testbed.ConnectCommand(b, "alice@"+network.Addr, "-i", key.Path, "--known-hosts", knownHosts, testbed.Port(local)+":"+db))
	untilEcho := func(addr string, since time.Time) time.Duration {
		stream := testbed.Dial(b, addr)
		defer stream.Close()
		stream.AssertAlive()
		return time.Since(since)
	}
	untilEcho(local, time.Now())

	var back comparison
	for i := 0; b.Loop(); i++ {
		if i%10 != 0 { // an outage takes seconds
			continue
		}
		network.Cut()
		time.Sleep(3*time.Second + rand.N(1500*time.Millisecond))
		network.Restore()
		measured := untilEcho(local, time.Now())

		other := testbed.FreeAddr(b)
		command, started := gateway.Via(network.Addr).SSH("alice", key, "-N", "-L", other+":"+db), time.Now()
		ssh := testbed.Start(b, command)
		back.add(measured, untilEcho(other, started))
		ssh.Kill()
	}
	back.report(b, "back", "ssh")
}
