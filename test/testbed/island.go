package testbed

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// WebPort is where each address of an Island answers with itself, the target, and the header X-Note.
// It first waits for as long as the parameter delay says.
const WebPort = 8000

// Island is a network namespace with no link, in which all of 10.1.0.0/16 is local. Unlike loopback
// addresses, those may be in an EndpointSlice. The ClusterIPs of a test cluster are local too.
type Island struct {
	Netns
	// Client keeps connections open, and takes any host name for the island.
	Client *http.Client
}

// NewIsland skips the test if it may not make one.
func NewIsland(t testing.TB) *Island {
	t.Helper()
	i := &Island{Netns: NewNetns(t)}
	i.configure(t, "link set lo up\naddress add 10.1.0.1/16 dev lo\naddress add 10.96.0.1/16 dev lo\n")
	server := &http.Server{Handler: http.HandlerFunc(describeRequest)}
	listener := i.Listen(t, fmt.Sprint(":", WebPort))
	go func() { _ = server.Serve(listener) }()
	i.Client = &http.Client{Timeout: Patience, Transport: &http.Transport{DialContext: i.Dial, MaxIdleConnsPerHost: 64}}
	t.Cleanup(func() { server.Close() })
	return i
}

func describeRequest(w http.ResponseWriter, request *http.Request) {
	if delay, err := time.ParseDuration(request.URL.Query().Get("delay")); err == nil {
		select {
		case <-time.After(delay):
		case <-request.Context().Done():
		}
	}
	local := request.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	fmt.Fprint(w, local.IP, " ", request.URL.Path, " ", request.Header.Get("X-Note"))
}

// configure runs commands of ip, one on each line.
func (i *Island) configure(t testing.TB, commands string) {
	t.Helper()
	ip := Command(Program(t, "ip"), "-batch", "-")
	ip.Stdin = strings.NewReader(commands)
	i.Inside(func() { MustRun(t, ip) })
}

// Start is the package's Start, on the island.
func (i *Island) Start(t testing.TB, cmd *exec.Cmd) (process *Process) {
	t.Helper()
	i.Inside(func() { process = Start(t, cmd) })
	return process
}

// Listen listens on the island until the test ends.
func (i *Island) Listen(t testing.TB, addr string) (listener net.Listener) {
	t.Helper()
	must(t, i.try(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp4", addr)
		return err
	}))
	t.Cleanup(func() { listener.Close() })
	return listener
}

// Dial connects to a port of the island, whatever host addr names.
func (i *Island) Dial(_ context.Context, _, addr string) (net.Conn, error) {
	return i.TryDial("127.0.0.1:" + Port(addr))
}

// TryDial is the package's TryDial, on the island. Any goroutine may call it.
func (i *Island) TryDial(addr string) (conn net.Conn, err error) {
	err = i.try(func() (err error) {
		conn, err = TryDial(addr)
		return err
	})
	return conn, err
}

// Fetch returns the body of a 200, and else the status or the error.
func Fetch(client *http.Client, url string) string {
	response, err := Request(client, http.MethodGet, url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	} else if response.StatusCode != http.StatusOK {
		return fmt.Sprint(response.StatusCode)
	}
	return strings.TrimSpace(string(body))
}
