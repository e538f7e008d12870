package testbed

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

func TestADistanceDelaysEvenTheHandshakeOfTCP(t *testing.T) {
	t.Parallel()
	const roundTrip = 50 * time.Millisecond
	distance := NewDistance(t, Network{RoundTrip: roundTrip, Congestion: Cubic, Buffers: StockBuffers})
	distance.Enter(t)
	backend := StartBackend(t)

	began := time.Now()
	Dial(t, distance.Distant(backend.Addr)).AssertAlive()
	if took := time.Since(began); took < 2*roundTrip {
		t.Errorf("connecting and one echo took %s, want at least two round trips of %s", took, roundTrip)
	}
}

func TestTCPRetransmitsWhatADistanceDrops(t *testing.T) {
	t.Parallel()
	const loss = 0.02
	distance := NewDistance(t, Network{RoundTrip: time.Millisecond, Loss: loss, Congestion: Cubic, Buffers: StockBuffers})
	distance.Enter(t)
	stream := Dial(t, distance.Distant(StartBackend(t).Addr))

	payload := make([]byte, 16<<20)
	var writer errgroup.Group
	writer.Go(func() error {
		_, err := stream.Write(payload)
		return err
	})
	_, err := io.CopyN(io.Discard, stream, int64(len(payload)))
	must(t, errors.Join(err, writer.Wait()))

	packets := distance.Packets(t)
	if share := float64(packets.Lost) / float64(packets.Lost+packets.Delivered); share < loss/2 || share > loss*2 || packets.Overflowed > 0 {
		t.Errorf("got %+v, want about %v of them lost and no overflow", packets, loss)
	}
	// The kernel's own count shows that the packets were missing.
	if retransmitted := tcpCounter(t, "RetransSegs"); retransmitted < packets.Lost/4 {
		t.Errorf("TCP retransmitted %d segments after the loss of %d packets", retransmitted, packets.Lost)
	}
}

// tcpCounter reads a counter of the calling thread's network namespace.
func tcpCounter(t *testing.T, name string) int64 {
	rows := strings.Split(ReadFile(t, "/proc/thread-self/net/snmp"), "\nTcp:")
	names, values := strings.Fields(rows[1]), strings.Fields(rows[2])
	count, err := strconv.ParseInt(values[slices.Index(names, name)], 10, 64)
	must(t, err)
	return count
}

func TestADistanceHasItsOwnBuffers(t *testing.T) {
	t.Parallel()
	const sysctl = "/proc/sys/net/ipv4/tcp_rmem"
	distance := NewDistance(t, Network{Congestion: Cubic, Buffers: Buffers{Send: 1 << 20, Receive: 1234567}})
	var inside string
	distance.Inside(func() { inside = ReadFile(t, sysctl) })
	if outside := ReadFile(t, sysctl); !strings.Contains(inside, "1234567") || outside == inside {
		t.Errorf("tcp_rmem is %q inside and %q outside, want 1234567 only inside", inside, outside)
	}
}
