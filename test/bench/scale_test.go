package bench

import (
	"flag"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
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

// costSince ends the gateways, so that they do not weigh on the next size. Memory is the largest one's.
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
		fmt.Fprintf(&rules, "- {bind: ['unix://%s/%d'], proxy: ['127.0.0.1:1', 'ssh://user%[2]d@%s?host_key=%s']}\n", sockets, i, east.SSHAddr, key.Fingerprint)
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

// defaultStreamLimit is that of --max-streams-per-user.
const defaultStreamLimit = 12_000

// BenchmarkLimits reports peak memory at the default limits, to be held against the manifests' 1 GiB.
func BenchmarkLimits(b *testing.B) {
	b.Setenv("GOMEMLIMIT", "900MiB") // as in the manifests
	for _, load := range []struct {
		name  string
		press func(*testing.B) *testbed.Gateway
	}{{"idle-crowd", pressWithCrowd}, {"stalled-uploads", pressWithUploads}, {"stalled-downloads", pressWithDownloads}} {
		runOnce(b, load.name, func(b *testing.B) figures {
			return figures{"peak-MiB": residentMiB(b, load.press(b).Process, residentPeak)}
		})
	}
}

// pressWithCrowd opens five times the connections that may wait, and each stops after its greeting.
func pressWithCrowd(b *testing.B) *testbed.Gateway {
	gateway, key := startDefaultGateway(b, startBackend(b).addr)
	for range 5120 / *shrink {
		fmt.Fprint(testbed.Dial(b, gateway.SSHAddr), "SSH-2.0-idle\r\n")
	}
	gateway.Login("alice", key) // which is accepted after them all
	return gateway
}

// pressWithUploads stalls only one stream in 24, as each fills megabytes of the kernel's buffers too.
// That is still eight times what the user's buffer holds.
func pressWithUploads(b *testing.B) *testbed.Gateway {
	target := serve(b, func(*net.TCPConn) { <-b.Context().Done() })
	gateway, key := startDefaultGateway(b, target)
	client := gateway.Login("alice", key)
	conns := openMany(b, client.Client, target, defaultStreamLimit / *shrink)
	var writers sync.WaitGroup
	var sent atomic.Int64
	for _, conn := range conns[:len(conns)/24] {
		writers.Go(func() {
			for err := error(nil); err == nil; sent.Add(1) {
				_, err = conn.Write(payload)
			}
		})
	}
	waitStill(b, func() float64 { return float64(sent.Load()) })
	client.Close()
	writers.Wait()
	return gateway
}

// pressWithDownloads has every stream's target send 64 KiB to a client that has stopped reading its
// connection, as a laptop does when its lid is shut.
func pressWithDownloads(b *testing.B) *testbed.Gateway {
	frozen := make(chan struct{})
	target := serve(b, func(conn *net.TCPConn) {
		select {
		case <-frozen:
			_, _ = conn.Write(payload[:64<<10]) // the gateway may have reset it
		case <-b.Context().Done():
		}
		<-b.Context().Done()
	})
	gateway, key := startDefaultGateway(b, target)
	conn, channels, requests, err := ssh.NewClientConn(freezingConn{testbed.Dial(b, gateway.SSHAddr), frozen, b.Context().Done()},
		gateway.SSHAddr, testbed.ClientConfig("alice", key))
	if err != nil {
		b.Fatal(err)
	}
	openMany(b, ssh.NewClient(conn, channels, requests), target, defaultStreamLimit / *shrink)
	close(frozen)
	waitStill(b, func() float64 { return residentMiB(b, gateway.Process, residentPeak) })
	return gateway
}

type freezingConn struct {
	net.Conn
	frozen, thawed <-chan struct{}
}

func (c freezingConn) Read(p []byte) (int, error) {
	select {
	case <-c.frozen:
		<-c.thawed
	default:
	}
	return c.Conn.Read(p)
}

// waitStill waits until a reading has not changed for much longer than it takes a stream to stall.
func waitStill(b *testing.B, read func() float64) {
	last, since := read(), time.Now()
	waitClosely(b, "nothing moves", func() bool {
		if now := read(); now != last {
			last, since = now, time.Now()
		}
		return time.Since(since) > 2*time.Second
	})
}
