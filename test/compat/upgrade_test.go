package compat

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/test/testbed"
)

// Only the image changes, so the new replicas also show that they run with the release's Role and environment.
func TestNoNewConnectionFailsThroughARollingUpgrade(t *testing.T) {
	t.Parallel()
	release, checkout := released(t), current(t)
	s, key, db := newSite(t, release, "two-replicas"), testbed.NewKey(t), testbed.StartBackend(t).Addr
	s.Apply(t, testbed.Authorized("alice-key", "alice", key.Line), testbed.Authorized("peer-key", "peer", key.Line),
		testbed.Allows("dials", "alice: {dial: [%q]}\npeer: {dial: [%[1]q]}", db))
	start := func() replica { return s.start("--shutdown-delay", "3s") }
	replicas := []replica{start(), start()}
	service := startBalancer(t, replicas[0].SSHAddr)

	pin, imported := hostKeyOf(t, service.addr, key), testbed.FreeAddr(t)
	rules := testbed.Rules("import", `- {bind: [%q], proxy: [%q, "ssh://peer@%s?host_key=%s"]}`, imported, db, service.addr, pin)
	release.startOn(t, testbed.NewDir(t, rules), "--identity", key.Path)
	waitEchoes(t, imported).Close()
	waitForTraffic := startTraffic(t, map[string]func() error{
		"a login":              func() error { return echoThroughLogin(service.addr, key, db) },
		"a stream of the peer": func() error { return echoOnce(testbed.TryDial(imported)) },
	})
	waitForTraffic()

	s.installation.Binary = checkout.binary
	for i, old := range replicas {
		replicas[i] = start()
		for _, cli := range []version{release, checkout} {
			assertRevokesEverywhere(s, cli, db, old, replicas[0], replicas[1])
		}
		held := reach(t, old, "alice", key, db)
		// The peer lands on the second old replica first, so that each old replica has to hand its link over.
		service.target.Store(new(replicas[1].SSHAddr))
		waitForTraffic()

		old.Signal(syscall.SIGTERM)
		testbed.Eventually(t, "the old replica is not ready", func() bool { return !old.Ready() })
		waitForTraffic()
		held.AssertAlive()
		held.Close()
		s.waitStopped(old)
		waitForTraffic()
	}
	testbed.Eventually(t, "a new replica leads", func() bool {
		return replicas[0].Metric("postern_leader")+replicas[1].Metric("postern_leader") == 1
	})
}

// assertRevokesEverywhere shows that --wait covers the replicas of both versions.
func assertRevokesEverywhere(s *site, cli version, target string, replicas ...replica) {
	s.t.Helper()
	key := testbed.NewKey(s.t)
	s.run(cli, "grant", "guest", target, "--key", publicKeyFile(s.t, key), "--wait")
	var streams []*testbed.Stream
	for _, r := range replicas {
		streams = append(streams, reach(s.t, r, "guest", key, target))
	}
	s.run(cli, "revoke", "guest", "--wait")
	for _, stream := range streams {
		assertCut(s.t, stream)
	}
}

// A balancer stands for the gateway's Service. It sends each new connection to its current target.
type balancer struct {
	addr   string
	target atomic.Pointer[string]
}

func startBalancer(t *testing.T, target string) *balancer {
	b := &balancer{}
	b.target.Store(new(target))
	b.addr = testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(client net.Conn) error {
		server, err := testbed.TryDial(*b.target.Load())
		if err != nil {
			return err
		}
		var upstream sync.WaitGroup
		upstream.Go(func() {
			_, _ = io.Copy(server, client) // the other direction reports the end
			server.Close()
		})
		_, err = io.Copy(client, server)
		client.Close()
		upstream.Wait()
		return err
	}).Addr
	return b
}

// startTraffic repeats each attempt until the test ends, and fails the test if one fails.
// It returns a function that waits until the attempts under way, and a few further ones, are over.
func startTraffic(t *testing.T, attempts map[string]func() error) (wait func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var rounds atomic.Int64
	var worker sync.WaitGroup
	worker.Go(func() {
		ticker := time.NewTicker(20 * time.Millisecond)
		defer ticker.Stop()
		for ; ctx.Err() == nil; <-ticker.C {
			for name, attempt := range attempts {
				if err := attempt(); err != nil && ctx.Err() == nil {
					t.Errorf("%s failed: %v", name, err)
				}
			}
			rounds.Add(1)
		}
	})
	t.Cleanup(func() {
		cancel()
		worker.Wait()
	})
	return func() {
		t.Helper()
		goal := rounds.Load() + 5
		testbed.Eventually(t, "further connections have been made", func() bool { return rounds.Load() >= goal })
	}
}

func echoThroughLogin(addr string, key testbed.Key, target string) error {
	client, err := ssh.Dial("tcp", addr, testbed.ClientConfig("alice", key))
	if err != nil {
		return err
	}
	defer client.Close()
	return echoOnce(client.Dial("tcp", target))
}

// echoOnce takes the results of a dial.
func echoOnce(conn net.Conn, err error) error {
	if err != nil {
		return err
	}
	defer conn.Close()
	defer time.AfterFunc(testbed.Patience, func() { conn.Close() }).Stop() // SSH channels have no deadlines
	const message = "ping"
	if _, err := io.WriteString(conn, message); err != nil {
		return err
	}
	echo := make([]byte, len(message))
	if _, err := io.ReadFull(conn, echo); err != nil {
		return err
	}
	if string(echo) != message {
		return fmt.Errorf("the echo of %q is %q", message, echo)
	}
	return nil
}
