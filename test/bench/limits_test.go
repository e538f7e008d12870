package bench

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/test/testbed"
)

// defaultStreamLimit is that of --max-streams-per-user.
const defaultStreamLimit = 12_000

// BenchmarkLimits reports peak memory at the default limits, to be held against the manifests' 1 GiB.
func BenchmarkLimits(b *testing.B) {
	b.Setenv("GOMEMLIMIT", "900MiB") // as in the manifests
	for _, load := range []struct {
		name  string
		press func(*testing.B) *testbed.Gateway
	}{
		{"idle-crowd", loadWithIdleConnections}, {"stalled-uploads", loadWithUploads}, {"stalled-downloads", loadWithDownloads},
		{"unread-data", loadWithUnreadData},
	} {
		runOnce(b, load.name, func(b *testing.B) figures {
			gateway := load.press(b)
			return figures{
				"peak-MiB": residentMiB(b, gateway.Process, residentPeak),
				"put-out":  gateway.Metric(`postern_limited_total{limit="memory"}`),
			}
		})
	}
}

// loadWithIdleConnections opens five times the connections that may wait, and each stops after its greeting.
func loadWithIdleConnections(b *testing.B) *testbed.Gateway {
	gateway, key := startDefaultGateway(b, startBackend(b).addr)
	for range 5120 / *shrink {
		fmt.Fprint(testbed.Dial(b, gateway.SSHAddr), "SSH-2.0-idle\r\n")
	}
	gateway.Login("alice", key) // which is accepted after them all
	return gateway
}

// loadWithUploads stalls only one stream in 24, as each fills megabytes of the kernel's buffers too.
// That is still eight times what the user's buffer holds.
func loadWithUploads(b *testing.B) *testbed.Gateway {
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
	waitUntilStable(b, func() float64 { return float64(sent.Load()) })
	client.Close()
	writers.Wait()
	return gateway
}

// loadWithDownloads has every stream's target send 64 KiB to a client that has stopped reading its
// connection, as a laptop does when its lid is shut.
func loadWithDownloads(b *testing.B) *testbed.Gateway {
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
	waitUntilStable(b, func() float64 { return residentMiB(b, gateway.Process, residentPeak) })
	return gateway
}

// loadWithUnreadData has four logins fill the window of 1,000 streams each, 8 GB in all, with a kind of data that no stream reads.
// They reconnect whenever they are disconnected, five times.
func loadWithUnreadData(b *testing.B) *testbed.Gateway {
	target := startBackend(b).addr
	gateway, key := startDefaultGateway(b, target)
	window := make([]byte, 2<<20)
	for range 5 {
		clients := map[*testbed.Client][]net.Conn{}
		for range 4 {
			client := gateway.Login("alice", key)
			clients[client] = openMany(b, client.Client, target, 1000 / *shrink)
		}
		var writers sync.WaitGroup
		for client, conns := range clients {
			writers.Go(func() {
				defer client.Close()
				for _, conn := range conns {
					if _, err := conn.(ssh.Channel).Stderr().Write(window); err != nil {
						return
					}
				}
			})
		}
		writers.Wait()
	}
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

// waitUntilStable waits until a reading has not changed for much longer than it takes a stream to stall.
func waitUntilStable(b *testing.B, read func() float64) {
	last, since := read(), time.Now()
	waitClosely(b, "nothing moves", func() bool {
		if now := read(); now != last {
			last, since = now, time.Now()
		}
		return time.Since(since) > 2*time.Second
	})
}
