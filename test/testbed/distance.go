package testbed

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"
)

const (
	distanceDevice = "distance"
	distantHost    = "10.2.0.1"
	// Ethernet's 1500 bytes would spend the CPU on the delay line instead of on what is measured.
	distanceMTU = 9000
)

// Congestion is a congestion control algorithm, by its name in Linux.
type Congestion string

// Cubic is Linux's default. BBR does not take every loss for congestion.
const (
	Cubic Congestion = "cubic"
	BBR   Congestion = "bbr"
)

// Buffers are the sizes in bytes up to which the kernel grows a TCP socket's buffers.
type Buffers struct{ Send, Receive int }

// StockBuffers are those of a node that nobody has tuned. LargeBuffers are those of a pod that raises the limits.
var (
	StockBuffers = Buffers{Send: 4 << 20, Receive: 6 << 20}
	LargeBuffers = Buffers{Send: 32 << 20, Receive: 32 << 20}
)

// Network describes a long path, and the TCP settings of the hosts at both ends.
type Network struct {
	RoundTrip  time.Duration
	Loss       float64 // the share of packets that are dropped, in each direction
	Congestion Congestion
	Buffers    Buffers
}

// Distance is an Island whose loopback ports can also be reached over a Network. Real packets are delayed and dropped,
// so TCP sees the round trip and the loss. Bandwidth is limited only by the CPU.
type Distance struct {
	*Island

	line *delayLine
}

// PacketCounts say what became of the packets that were sent over a Distance.
type PacketCounts struct {
	Delivered  int64
	Lost       int64 // dropped as Network.Loss asks
	Overflowed int64 // dropped because a queue was full, which adds to the loss that was asked for
}

// NewDistance skips the test if it may not make a network namespace or a TUN device. It changes no setting of the host.
func NewDistance(t testing.TB, network Network) *Distance {
	t.Helper()
	d := &Distance{Island: NewIsland(t)}
	var err error
	d.Inside(func() { d.line, err = startDelayLine(distanceDevice, network.RoundTrip/2, network.Loss) })
	if err != nil {
		Skip(t, "cannot make a TUN device (see docs/testing.md): %v", err)
	}
	t.Cleanup(func() {
		if err := d.line.stop(); err != nil {
			t.Errorf("delaying packets: %v", err)
		}
	})
	d.setIPv4(t, "tcp_wmem", fmt.Sprint("4096 16384 ", network.Buffers.Send))
	d.setIPv4(t, "tcp_rmem", fmt.Sprint("4096 131072 ", network.Buffers.Receive))
	d.setIPv4(t, "tcp_no_metrics_save", "1")                    // a connection learns nothing from earlier ones
	d.setIPv4(t, "conf/"+distanceDevice+"/route_localnet", "1") // 127.0.0.1 may send and receive through the device
	// The route sets the algorithm, because a namespace's sysctl takes only those that the host allows.
	d.configure(t, fmt.Sprintf("link set %[1]s mtu %[2]d txqueuelen 16384 up\nroute add %[3]s dev %[1]s src 127.0.0.1 congctl %[4]s\n",
		distanceDevice, distanceMTU, distantHost, network.Congestion))
	d.assertCongestion(t, network.Congestion)
	return d
}

// Distant returns the address that leads over the network to addr, which is 127.0.0.1:PORT on the island.
func (d *Distance) Distant(addr string) string { return net.JoinHostPort(distantHost, Port(addr)) }

// Packets returns the counts so far, for both directions together.
func (d *Distance) Packets(t testing.TB) PacketCounts {
	t.Helper()
	counts := d.line.counts()
	counts.Overflowed += d.droppedByDevice(t)
	return counts
}

// droppedByDevice counts the packets that the kernel dropped because the delay line did not read them in time.
func (d *Distance) droppedByDevice(t testing.TB) (dropped int64) {
	t.Helper()
	const transmitDropsColumn = 11
	var table string
	d.Inside(func() { table = ReadFile(t, "/proc/thread-self/net/dev") })
	_, row, _ := strings.Cut(table, distanceDevice+":")
	_, err := fmt.Sscan(strings.Fields(row)[transmitDropsColumn], &dropped)
	must(t, err)
	return dropped
}

func (d *Distance) setIPv4(t testing.TB, sysctl, value string) {
	t.Helper()
	must(t, d.try(func() error { return os.WriteFile("/proc/sys/net/ipv4/"+sysctl, []byte(value), 0) }))
}

// assertCongestion asks both ends of a connection, as the kernel falls back to its default without an error.
func (d *Distance) assertCongestion(t testing.TB, want Congestion) {
	t.Helper()
	listener := d.Listen(t, "127.0.0.1:0")
	defer listener.Close()
	dialled, err := d.TryDial(d.Distant(listener.Addr().String()))
	must(t, err)
	defer dialled.Close()
	accepted, err := listener.Accept()
	must(t, err)
	defer accepted.Close()
	for _, end := range []net.Conn{dialled, accepted} {
		got, err := congestionOf(end.(*net.TCPConn))
		must(t, err)
		if got != want {
			t.Fatalf("a connection over the distance uses %s, not %s", got, want)
		}
	}
}
