package clusters

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// host is a node or a pod: a network namespace with an address.
type host struct {
	testbed.Netns
	t  *testing.T
	ip string
}

func newHost(t *testing.T, ip string) *host {
	t.Helper()
	h := &host{Netns: testbed.NewNetns(t), t: t, ip: ip}
	h.configure("link set lo up")
	return h
}

// configure runs ip commands, one a line.
func (h *host) configure(format string, args ...any) {
	h.t.Helper()
	h.feed(fmt.Sprintf(format, args...), "ip", "-batch", "-")
}

// feed runs a program on the host, with input.
func (h *host) feed(input, program string, args ...string) {
	h.t.Helper()
	cmd := testbed.Command(testbed.Program(h.t, program), args...)
	cmd.Stdin = strings.NewReader(input + "\n")
	var output []byte
	var err error
	h.Inside(func() { output, err = cmd.CombinedOutput() })
	if err != nil {
		h.t.Fatalf("%s: %v\n%s\n%s", program, err, input, output)
	}
}

func (h *host) start(cmd *exec.Cmd) (process *testbed.Process) {
	h.t.Helper()
	h.Inside(func() { process = testbed.Start(h.t, cmd) })
	return process
}

func (h *host) listen(addr string) (listener net.Listener) {
	h.t.Helper()
	h.Inside(func() { listener = testbed.Listen(h.t, addr) })
	return listener
}

// reach lets the host use the account, through a port on its own loopback. So the API servers need
// no network that could also join the clusters.
func (h *host) reach(account testbed.Account) testbed.Account {
	h.t.Helper()
	return account.Via(testbed.RelayFrom(h.t, h.listen("127.0.0.1:0"), account.Addr))
}

func (h *host) dialContext(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	h.Inside(func() { conn, err = new(net.Dialer).DialContext(ctx, network, addr) })
	return conn, err
}

// open returns a stream to addr that has echoed once. The caller closes it.
func (h *host) open(addr string, dialTimeout time.Duration) (*testbed.Stream, error) {
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	conn, err := h.dialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	stream := testbed.NewStream(h.t, conn)
	if err := stream.Echo(); err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}

// echo makes one new connection to addr, and says why if it does not echo.
func (h *host) echo(addr string) error {
	stream, err := h.open(addr, testbed.Patience)
	if err != nil {
		return err
	}
	return stream.Close()
}

// waitOpen returns a stream to addr, once there is a way there.
func (h *host) waitOpen(addr string) *testbed.Stream {
	h.t.Helper()
	return testbed.Retry(h.t, h.ip+" reaches "+addr, func() (*testbed.Stream, error) {
		// A SYN that is sent before kube-proxy knows the address never gets an answer.
		return h.open(addr, time.Second)
	})
}
