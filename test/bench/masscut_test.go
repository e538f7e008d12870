package bench

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// Each stream of BenchmarkMassCut sends once in sendPeriod. They take turns, so that bytes pass at every moment.
const sendPeriod, sendTick = 2 * time.Second, time.Millisecond

// BenchmarkMassCut drops everyone from a roster while all their streams keep sending. Its clocks start before the write.
// The floor is what the machine needs to reset as many loopback sockets, with no gateway.
func BenchmarkMassCut(b *testing.B) {
	skipWithoutDescriptors(b)
	runOnce(b, "roster", func(b *testing.B) figures {
		target := startSink(b)
		ns, clients := startRosterGateway(b, target.addr)
		var lastByte, atTarget, atClient, floor samples
		for range max(1, *rounds/2) {
			ns.Apply(b, roster(0, time.Now()))
			var closed lastEvent
			var streams []net.Conn
			var readers sync.WaitGroup
			for _, client := range clients {
				client.Open(target.addr).Close() // waits for the roster
				streams = append(streams, openMany(b, client.Client, target.addr, max(1, *factStreams/rosterSize))...)
			}
			for _, stream := range streams {
				readers.Go(func() {
					_, _ = stream.Read(make([]byte, 1)) // the target sends nothing
					closed.note()
				})
			}
			stopSending := keepSending(b, streams)
			sent := target.received.Load()
			testbed.Eventually(b, "bytes pass", func() bool { return target.received.Load() > sent+int64(len(streams)*messageSize/4) })

			began := time.Now()
			if _, err := ns.ConfigMaps().Update(b.Context(), roster(rosterSize, began), metav1.UpdateOptions{}); err != nil {
				b.Fatal(err)
			}
			readers.Wait()
			target.waitAllClosed(b)
			stopSending()
			lastByte, atTarget = append(lastByte, target.lastByte.since(began)), append(atTarget, target.lastClose.since(began))
			atClient, floor = append(atClient, closed.since(began)), append(floor, timeBareResets(b, target, len(streams)))
		}
		return figures{
			"last-byte-ms": lastByte.percentile(50), "last-byte-worst-ms": lastByte.percentile(100),
			"target-closed-ms": atTarget.percentile(50), "client-closed-ms": atClient.percentile(50), "floor-ms": floor.percentile(50),
		}
	})
}

// keepSending writes to the streams in turn, also after they have failed, until stop is called.
func keepSending(b *testing.B, streams []net.Conn) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	var sender sync.WaitGroup
	sender.Go(func() {
		message, perTick := make([]byte, messageSize), max(1, len(streams)/int(sendPeriod/sendTick))
		for next, tick := 0, time.Tick(sendTick); ctx.Err() == nil; <-tick {
			for range perTick {
				// A step of a prime spreads neighbouring writes over the users.
				next = (next + 7919) % len(streams)
				_, _ = streams[next].Write(message) // it fails once the stream is cut
			}
		}
	})
	return func() {
		cancel()
		sender.Wait()
	}
}

// timeBareResets returns how long it takes until the target has seen count sockets reset. It works in two halves, because this
// process holds both ends of each.
func timeBareResets(b *testing.B, target *sink, count int) (took time.Duration) {
	for range 2 {
		conns := make([]*net.TCPConn, count/2)
		for i := range conns {
			conn, err := open(target.addr, askSink)
			if err == nil {
				err = conn.SetLinger(0)
			}
			if err != nil {
				b.Fatal(err)
			}
			conns[i] = conn
		}
		testbed.Eventually(b, "the target has accepted all", func() bool { return target.open.Load() == int64(len(conns)) })
		began := time.Now()
		for _, conn := range conns {
			conn.Close()
		}
		target.waitAllClosed(b)
		took += target.lastClose.since(began)
	}
	return took
}

// A lastEvent is the time at which something last happened.
type lastEvent struct{ at atomic.Pointer[time.Time] }

func (e *lastEvent) note() { e.at.Store(new(time.Now())) }

func (e *lastEvent) since(began time.Time) time.Duration { return e.at.Load().Sub(began) }

// A sink is a target that only reads, and notes when it last saw a byte and a connection's end.
type sink struct {
	addr                string
	open, received      atomic.Int64
	lastByte, lastClose lastEvent
}

func startSink(b *testing.B) *sink {
	s := &sink{}
	s.addr = serve(b, func(conn *net.TCPConn) {
		s.open.Add(1)
		defer s.open.Add(-1)
		defer s.lastClose.note()
		for message := make([]byte, messageSize); ; s.lastByte.note() {
			if _, err := io.ReadFull(conn, message); err != nil {
				return
			}
			s.received.Add(messageSize)
		}
	})
	return s
}

func (s *sink) waitAllClosed(b *testing.B) {
	testbed.Eventually(b, "the target has seen every connection end", func() bool { return s.open.Load() == 0 })
}
