package bench

import (
	"flag"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/test/testbed"
)

var shrink = flag.Int("shrink", 1, "divide the sizes in BenchmarkScale and BenchmarkLimits by this")

// cost is what one size took. Memory is the whole process's, at its peak.
type cost struct {
	took time.Duration
	mib  float64
}

// BenchmarkScale measures a fresh gateway at the usual size, and another at ten times that.
// A ratio of 10 or less means that it grows no faster than the work.
func BenchmarkScale(b *testing.B) {
	testbed.Binary(b) // so that no timing has the build in it
	for _, subject := range []struct {
		name    string
		usual   int
		measure func(*testing.B, int) cost
	}{
		{"configmaps", 1000, costOfConfigMaps},
		{"streams", 1000, costOfStreams},
		{"links", 100, costOfLinks},
	} {
		runOnce(b, subject.name, func(b *testing.B) figures {
			size := max(1, subject.usual / *shrink)
			usual, tenfold := subject.measure(b, size), subject.measure(b, 10*size)
			return figures{
				"usual-ms": usual.took.Seconds() * 1000, "tenfold-ms": tenfold.took.Seconds() * 1000,
				"usual-MiB": usual.mib, "tenfold-MiB": tenfold.mib,
				"time-ratio": tenfold.took.Seconds() / usual.took.Seconds(), "memory-ratio": tenfold.mib / usual.mib,
			}
		})
	}
}

// costSince stops the gateways, so that they do not slow the next size. Memory is that of the largest gateway.
func costSince(b *testing.B, began time.Time, gateways ...*testbed.Gateway) cost {
	c := cost{took: time.Since(began)}
	for _, gateway := range gateways {
		c.mib = max(c.mib, residentMiB(b, gateway.Process, residentPeak))
		gateway.Kill()
	}
	return c
}

// waitClosely is Eventually without its long pauses, which would blur the smaller size.
func waitClosely(b *testing.B, what string, condition func() bool) {
	for deadline := time.Now().Add(4 * testbed.Patience); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("gave up waiting until %s", what)
		}
	}
}

func costOfConfigMaps(b *testing.B, count int) cost {
	ns := testbed.SharedCluster(b).NewNamespace(b)
	installation := ns.Install(b)
	addUsers(b, ns, count/2)
	pod := installation.NewPod(b)
	began := time.Now()
	gateway := installation.Launch(b, pod)
	waitClosely(b, "the gateway is ready", gateway.Ready)
	return costSince(b, began, gateway)
}

func costOfStreams(b *testing.B, count int) cost {
	target := startBackend(b).addr
	gateway, key := startDefaultGateway(b, target)
	client := gateway.Login("alice", key)
	began := time.Now()
	openMany(b, client.Client, target, count)
	return costSince(b, began, gateway)
}

func costOfLinks(b *testing.B, count int) cost {
	key, sockets := testbed.NewKey(b), testbed.SocketDir(b)
	var users []*corev1.ConfigMap
	for i := range count {
		users = append(users, testbed.Authorized(fmt.Sprint("user", i), fmt.Sprint("user", i), key.Line))
	}
	dir := testbed.NewDir(b)
	dir.Write("users.yaml", testbed.Manifest(b, users...))
	east := testbed.StartGateway(b, "--dir", dir.Path, "--identity", key.Path)
	var rules strings.Builder
	for i := range count {
		fmt.Fprintf(&rules, "- {bind: ['unix://%s/%d'], proxy: ['127.0.0.1:1', 'ssh://user%[2]d@%s?host_key=%s']}\n", sockets, i,
			east.SSHAddr, key.Fingerprint)
	}
	dir = testbed.NewDir(b, testbed.Rules("links", "%s", &rules))
	began := time.Now()
	west := testbed.LaunchGateway(b, "--dir", dir.Path, "--identity", key.Path, "--socket-dir", sockets)
	waitClosely(b, "all links are up", func() bool { return strings.Count(west.Stderr.String(), "the link is up") >= count })
	return costSince(b, began, west, east)
}

// startDefaultGateway starts a gateway with the default limits, at which alice may dial target.
func startDefaultGateway(b *testing.B, target string) (*testbed.Gateway, testbed.Key) {
	key := testbed.NewKey(b)
	dir := testbed.NewDir(b, testbed.Authorized("key", "alice", key.Line), testbed.Allows("grant", "alice: {dial: [%q]}", target))
	return testbed.StartGateway(b, "--dir", dir.Path), key
}

func openMany(b *testing.B, client *ssh.Client, target string, count int) []net.Conn {
	conns := make([]net.Conn, count)
	var openers errgroup.Group
	openers.SetLimit(32)
	for i := range conns {
		openers.Go(func() (err error) {
			conns[i], err = client.Dial("tcp", target)
			return err
		})
	}
	if err := openers.Wait(); err != nil {
		b.Fatal(err)
	}
	return conns
}
