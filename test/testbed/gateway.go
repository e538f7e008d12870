package testbed

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Gateway is a running postern. Its diagnostics are in Stderr and its audit log is in Stdout.
type Gateway struct {
	*Process
	// SSHAddr is empty until the gateway has become ready.
	SSHAddr   string
	AdminAddr string

	command func() *exec.Cmd
}

// StartGateway runs postern run with args and waits until it is ready. Unless args say otherwise,
// it listens on free loopback ports and has an identity of its own.
func StartGateway(t testing.TB, args ...string) *Gateway {
	t.Helper()
	g := LaunchGateway(t, args...)
	g.WaitReady()
	return g
}

// LaunchGatewayWritingTo is StartGateway with a file as its standard output. It does not wait for /readyz.
func LaunchGatewayWritingTo(t testing.TB, stdout *os.File, args ...string) *Gateway {
	t.Helper()
	args = runArgs(t, args)
	g := &Gateway{command: func() *exec.Cmd {
		cmd := Postern(t, args...)
		cmd.Stdout = stdout
		return cmd
	}}
	g.launch(t)
	g.SSHAddr = g.loggedAddress("listening for SSH")
	return g
}

// LaunchGateway is StartGateway for a gateway that may not become ready: it waits only for the
// admin port.
func LaunchGateway(t testing.TB, args ...string) *Gateway {
	t.Helper()
	return LaunchGatewayAt(t, Binary(t), args...)
}

// LaunchGatewayAt is LaunchGateway for the binary at path.
func LaunchGatewayAt(t testing.TB, path string, args ...string) *Gateway {
	t.Helper()
	args = runArgs(t, args)
	g := &Gateway{command: func() *exec.Cmd { return PosternAt(t, path, args...) }}
	g.launch(t)
	return g
}

// GatewayCommand returns the command that StartGateway would run, for a start that should fail.
func GatewayCommand(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return Postern(t, runArgs(t, args)...)
}

var onLoopback = []string{"--ssh-listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"}

func runArgs(t testing.TB, args []string) []string {
	defaults := append([]string{"run"}, onLoopback...)
	if !slices.Contains(args, "--identity") { // repeating this flag adds rather than replaces
		defaults = append(defaults, "--identity", filepath.Join(t.TempDir(), "identity"))
	}
	return append(defaults, args...)
}

func (g *Gateway) launch(t testing.TB) {
	t.Helper()
	g.Process = Start(t, g.command())
	g.SSHAddr, g.AdminAddr = "", g.loggedAddress("listening for admin")
}

// loggedAddress reads either log format, as both end in a JSON object.
func (g *Gateway) loggedAddress(message string) string {
	g.t.Helper()
	line := g.Stderr.WaitFor(message)
	_, fields, _ := strings.Cut(line, "{")
	var entry struct{ Address string }
	if err := json.Unmarshal([]byte("{"+fields), &entry); err != nil || entry.Address == "" {
		g.t.Fatalf("no address in %q", line)
	}
	return entry.Address
}

// WaitReady waits until the SSH port is open and /readyz passes.
func (g *Gateway) WaitReady() {
	g.t.Helper()
	g.SSHAddr = g.loggedAddress("listening for SSH")
	Eventually(g.t, "the gateway is ready", g.Ready)
}

// Restart kills the gateway and starts it with the same arguments and identity. Its output starts
// afresh, and ports that were not fixed change.
func (g *Gateway) Restart() {
	g.t.Helper()
	g.Kill()
	g.launch(g.t)
	g.WaitReady()
}

// WaitLog returns the first diagnostic that contains every one of parts, once there is one.
func (g *Gateway) WaitLog(parts ...string) string {
	g.t.Helper()
	return g.Stderr.WaitFor(parts...)
}

// Ready reports whether /readyz passes.
func (g *Gateway) Ready() bool {
	g.t.Helper()
	status, _ := g.Get("/readyz")
	return status == http.StatusOK
}

// Get fetches a path from the admin port.
func (g *Gateway) Get(path string) (status int, body string) {
	g.t.Helper()
	// The transport would dial on another goroutine, outside a network namespace that this one has entered.
	conn, err := TryDial(g.AdminAddr)
	must(g.t, err)
	defer conn.Close() // a kept connection would show in the gateway's count of descriptors
	dial := func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	client := &http.Client{Timeout: Patience, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	response, err := Request(client, http.MethodGet, "http://"+g.AdminAddr+path)
	must(g.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(g.t, err)
	return response.StatusCode, string(text)
}

// Metric returns the value of a series, which is spelt as in /metrics, labels included.
func (g *Gateway) Metric(series string) float64 {
	g.t.Helper()
	_, metrics := g.Get("/metrics")
	for line := range strings.Lines(metrics) {
		if text, ok := strings.CutPrefix(line, series+" "); ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			must(g.t, err)
			return value
		}
	}
	g.t.Fatalf("/metrics has no %s", series)
	return 0
}

// Via returns the gateway as seen by clients that reach it at another address, such as a Relay's.
func (g *Gateway) Via(sshAddr string) *Gateway {
	seen := *g
	seen.SSHAddr = sshAddr
	return &seen
}
