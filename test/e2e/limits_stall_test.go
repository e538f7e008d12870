package e2e

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// A floodWriter writes to a stream that nobody reads, until the stream is reset.
type floodWriter struct {
	lastWrite atomic.Pointer[time.Time]
	reset     atomic.Bool
}

func (p *floodWriter) pour(conn net.Conn) error {
	defer p.reset.Store(true)
	for chunk := make([]byte, 64<<10); ; p.lastWrite.Store(new(time.Now())) {
		if _, err := conn.Write(chunk); err != nil {
			return err
		}
	}
}

// waitStalled waits for longer than the gateway takes to call a stream stalled.
func (p *floodWriter) waitStalled(t *testing.T) *floodWriter {
	t.Helper()
	testbed.Eventually(t, "the stream stands still", func() bool {
		last := p.lastWrite.Load()
		return p.reset.Load() || last != nil && time.Since(*last) > 500*time.Millisecond
	})
	return p
}

// A stallTarget is a server, and the way to stall a connection that leads to it.
type stallTarget struct {
	addr  string
	stall func(connect func() net.Conn) *floodWriter
}

func startStalledTarget(t *testing.T) stallTarget {
	stalled := testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(net.Conn) error { <-t.Context().Done(); return nil })
	return stallTarget{stalled.Addr, func(connect func() net.Conn) *floodWriter {
		p, conn := new(floodWriter), connect()
		go func() { _ = p.pour(conn) }() // ends with conn, which the test closes
		return p.waitStalled(t)
	}}
}

func startFloodingTarget(t *testing.T) stallTarget {
	var next atomic.Pointer[floodWriter]
	flood := testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(conn net.Conn) error { return next.Load().pour(conn) })
	return stallTarget{flood.Addr, func(connect func() net.Conn) *floodWriter {
		next.Store(new(floodWriter))
		connect()
		return next.Load().waitStalled(t)
	}}
}

func TestAUsersStalledStreamsOverSeveralLoginsAreResetLongestFirst(t *testing.T) {
	t.Parallel()
	// Each buffer has room for a few stalled streams.
	for name, c := range map[string]struct {
		fast        bool
		buffer      string
		startTarget func(*testing.T) stallTarget
	}{
		"plain upload":   {false, "7Mi", startStalledTarget},
		"plain download": {false, "1Mi", startFloodingTarget},
		"fast upload":    {true, "2Mi", startStalledTarget},
		"fast download":  {true, "1Mi", startFloodingTarget},
	} {
		t.Run(name, func(t *testing.T) {
			onKind(t, c.fast, func(t *testing.T, kind *linkKind) {
				far, target, alices := kind.startPeer("--link-buffer", c.buffer), c.startTarget(t), startFloodingTarget(t)
				nears := []*peer{kind.startPeer(), kind.startPeer()}
				far.apply(testbed.Authorized("west-keys", "west", nears[0].identity.Line, nears[1].identity.Line),
					testbed.Allows("stalls", "west: {dial: [%q, %q]}\nalice: {dial: [%q]}", target.addr, far.backend.Addr, alices.addr))
				var ports []string
				var flowing []*testbed.Stream
				for _, near := range nears {
					port, echo := testbed.FreeAddr(t), testbed.FreeAddr(t)
					near.setRules(importRule(port, target.addr, far.hop("west")), importRule(echo, far.backend.Addr, far.hop("west")))
					ports, flowing = append(ports, port), append(flowing, waitEchoing(t, echo))
				}
				bystander := alices.stall(func() net.Conn { return far.login().Open(alices.addr) })

				var stalled []*floodWriter
				for !far.Stdout.Contains(`"event":"close"`, "the user's buffer was full") {
					if len(stalled) == 20 {
						t.Fatal("no stream was reset")
					}
					stalled = append(stalled, target.stall(func() net.Conn { return testbed.Dial(t, ports[len(stalled)%len(ports)]) }))
					for _, stream := range flowing {
						stream.AssertAlive()
					}
				}
				testbed.Eventually(t, "the stream that stalled first is reset", stalled[0].reset.Load)
				if stalled[len(stalled)-1].reset.Load() {
					t.Errorf("the newest of %d stalled streams was reset", len(stalled))
				}
				if bystander.reset.Load() {
					t.Error("another user's stalled stream was reset")
				}
				for _, stream := range flowing {
					stream.AssertAlive()
				}
			})
		})
	}
}
