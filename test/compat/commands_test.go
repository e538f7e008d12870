package compat

import (
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestCommandsWorkOnTheOtherVersionsGateway(t *testing.T) {
	t.Parallel()
	bothWays(t, "%s commands on a %s gateway", func(t *testing.T, cli, server version) {
		s := newSite(t, server)
		gateway, key, db := s.start(), testbed.NewKey(t), testbed.StartBackend(t).Addr

		s.run(cli, "grant", "alice", db, "--key", publicKeyFile(t, key), "--for", "2h", "--wait")
		stream := reach(t, gateway, "alice", key, db)

		s.expect(gateway.pod.Name, cli, "status")
		s.expect("yes", cli, "can-i", "alice", db)
		s.expect("alice", cli, "who-can", db)
		s.expect(hostKeyOf(t, gateway.SSHAddr, key), cli, "identity", "--pin")
		s.expect(db, cli, "who") // through the control socket

		s.installation.ServeExec(t, gateway.pod, "postern")
		whoByExec := s.command(cli, "who")
		elsewhere := testbed.SocketDir(t) // a home folder without the control socket
		whoByExec.Env = append(whoByExec.Env, "HOME="+elsewhere, "XDG_CACHE_HOME="+elsewhere)
		if listing := testbed.MustRun(t, whoByExec); !strings.Contains(listing, db) {
			t.Errorf("who does not list the stream to %s when it asks by exec:\n%s", db, listing)
		}

		s.run(cli, "lock", "alice", "--wait")
		assertCut(t, stream)
		gateway.AssertNoLogin("alice", key)

		s.run(cli, "unlock", "alice", "--wait")
		stream = reach(t, gateway, "alice", key, db)

		s.run(cli, "revoke", "alice", "--wait")
		assertCut(t, stream)
		gateway.AssertNoLogin("alice", key)
	})
}

func TestEitherVersionsCommandLinksGatewaysOfBoth(t *testing.T) {
	t.Parallel()
	bothWays(t, "%s command and exporter, %s importer", func(t *testing.T, first, second version) {
		east, west := newSite(t, first), newSite(t, second)
		west.start()
		link, imported := west.linkFrom(east, east.start().SSHAddr)

		west.run(first, link...)
		stream := testbed.Dial(t, imported)
		stream.AssertAlive()

		west.run(first, "link", "db", "--from", "east", "--to", "west", "--undo")
		stream.WaitClosed()
	})
}

// assertCut does not wait, because the command that caused the cut has waited.
func assertCut(t *testing.T, stream *testbed.Stream) {
	t.Helper()
	if stream.Echo() == nil {
		t.Error("a stream still echoes after --wait has returned")
	}
}

func TestDisconnectSaysThatAReleasedGatewayCannot(t *testing.T) {
	t.Parallel()
	s := newSite(t, released(t))
	gateway, key, db, cli := s.start(), testbed.NewKey(t), testbed.StartBackend(t).Addr, current(t)
	s.installation.ServeExec(t, gateway.pod, "postern")
	s.run(cli, "grant", "alice", db, "--key", publicKeyFile(t, key), "--wait")
	stream := reach(t, gateway, "alice", key, db)
	listed := strings.Fields(s.run(cli, "who"))
	id := listed[len(listed)-1]

	bySocket, byExec := s.command(cli, "disconnect", id), s.command(cli, "disconnect", id)
	elsewhere := testbed.SocketDir(t) // a home folder without the control socket
	byExec.Env = append(byExec.Env, "HOME="+elsewhere, "XDG_CACHE_HOME="+elsewhere)
	for _, p := range []*testbed.Process{testbed.Run(t, bySocket), testbed.Run(t, byExec)} {
		if p.Wait() != 1 || !p.Stderr.Contains("a release that cannot disconnect") {
			t.Errorf("got %s%s", p.Stdout.String(), p.Stderr.String())
		}
	}
	stream.AssertAlive()

	s.run(cli, "revoke", "--key", key.Path, "--wait")
	assertCut(t, stream)
}

func TestALinkOfTheReleaseLivesBesideANewOne(t *testing.T) {
	t.Parallel()
	release, checkout := released(t), current(t)
	east, west := newSite(t, checkout), newSite(t, release)
	old := west.start()
	link, imported := west.linkFrom(east, east.start().SSHAddr)
	sides := []string{"--from", "east", "--to", "west"}
	west.run(release, link...)

	selector := testbed.Run(t, west.command(checkout, append([]string{"link", east.Name, "--selector", "a=b"}, sides...)...))
	if selector.Wait() != 1 || !selector.Stderr.Contains("--selector needs this release on both sides", "in west") {
		t.Errorf("a selector with a gateway of the release: %s", selector.Stderr)
	}
	east.kubectl("create", "service", "clusterip", "web", "--tcp", "80")
	west.expect("-rules", checkout, append([]string{"link", "web", "--dry-run"}, sides...)...)

	west.stop(old)
	west.install(checkout)
	port := testbed.Port(testbed.FreeAddr(t))
	west.start("--import-ports", port+"-"+port)
	stream, before := waitEchoes(t, imported), west.resourceVersions("configmaps")
	west.run(checkout, append([]string{"link", "db", "--host", "127.0.0.1"}, sides...)...)
	assertSameVersions(t, before, west.resourceVersions("configmaps"))

	// The release's --undo cannot take the identity away from a new link.
	west.expect("-import created", checkout, append([]string{"link", "db", "--as", "second", "--host", "127.0.0.1"}, sides...)...)
	before = west.resourceVersions("configmaps")
	west.run(release, append([]string{"link", "second", "--undo", "--wait=false"}, sides...)...)
	assertSameVersions(t, before, west.resourceVersions("configmaps"))
	second := waitEchoes(t, "127.0.0.1:"+port)
	stream.AssertAlive()

	west.run(checkout, append([]string{"link", "--undo"}, sides...)...)
	stream.WaitClosed()
	second.WaitClosed()
	for _, side := range []*site{east, west} {
		if left := side.resourceVersions("configmaps"); len(left) > 0 {
			t.Errorf("ConfigMaps are left: %v", left)
		}
	}
}
