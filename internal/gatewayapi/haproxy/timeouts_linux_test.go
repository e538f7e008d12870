package haproxy

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// silentServer returns an address whose accept queue is full, so that Linux drops each SYN.
func (r *rig) silentServer() netip.AddrPort {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	r.must(err)
	r.t.Cleanup(func() { listener.Close() })
	raw, err := listener.SyscallConn()
	r.must(err)
	r.must(raw.Control(func(fd uintptr) { r.must(syscall.Listen(int(fd), 0)) }))
	filler, err := testbed.TryDial(listener.Addr().String())
	r.must(err)
	r.t.Cleanup(func() { filler.Close() })
	return netip.MustParseAddrPort(listener.Addr().String())
}

func TestARoutesTimeoutAlsoEndsTheWaitForAConnection(t *testing.T) {
	const timeout = 500 * time.Millisecond
	r := newRig(t)
	r.apply()
	r.addBackend("busy", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	silent := r.silentServer()
	for name, c := range map[BackendID]struct {
		servers []netip.AddrPort
		want    string
	}{
		"silent":     {[]netip.AddrPort{silent}, "504"},
		"one-silent": {append([]netip.AddrPort{silent}, r.backends["a"].Servers...), "a /"},
		"answers":    {r.backends["busy"].Servers, "503"},
		"empty":      {nil, "503"},
	} {
		r.backends[name] = Backend{Servers: c.servers, ConnectLimit: ConnectLimitFor(timeout)}
		r.apply(host("", to("", name).with(func(m *Match) { m.Timeout = timeout })))
		for range 2 {
			start := time.Now()
			if got := r.get("a.test /"); got != c.want || time.Since(start) >= usualConnectLimit {
				t.Errorf("%s: got %q after %s, want %q", name, got, time.Since(start), c.want)
				break
			}
		}
	}
	if r.loads != 1 {
		t.Errorf("HAProxy was loaded %d times, want only the start", r.loads)
	}
}

func TestAConnectLimitIsWithinTheTimeout(t *testing.T) {
	for timeout, want := range map[string]string{
		"0s": "0s", "1ms": "100ms", "999ms": "500ms", "1s": "1s", "19s": "10s", "20s": "0s", Forever.String(): "0s",
	} {
		parsed, _ := time.ParseDuration(timeout)
		if got := ConnectLimitFor(parsed).String(); got != want {
			t.Errorf("for %s got %s, want %s", timeout, got, want)
		}
	}
}

// The time for a request's head is cut from 30 s, so that the test need not wait that long.
func TestAnIdleConnectionStaysOpenLongerThanTheHeaderTimeout(t *testing.T) {
	r := newRig(t)
	r.apply(host("", to("", "a")))
	r.editConfig(func(text string) string {
		return regexp.MustCompile(`timeout http-request \S+`).ReplaceAllString(text, "timeout http-request 1s")
	})
	dial := func() net.Conn {
		conn, err := testbed.TryDial(fmt.Sprint("127.0.0.1:", r.ports[0]))
		r.must(err)
		t.Cleanup(func() { conn.Close() })
		r.must(conn.SetDeadline(time.Now().Add(testbed.Patience)))
		return conn
	}
	send := func(conn net.Conn, text string) int {
		fmt.Fprint(conn, text)
		response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodHead})
		r.must(err)
		defer response.Body.Close()
		return response.StatusCode
	}
	const request = "HEAD / HTTP/1.1\r\nHost: a.test\r\n\r\n"
	idle := dial()
	send(idle, request)
	if got := send(dial(), strings.TrimSpace(request)); got != http.StatusRequestTimeout {
		t.Fatalf("an unfinished request got %d", got)
	}
	if got := send(idle, request); got != http.StatusOK {
		t.Errorf("the idle connection got %d", got)
	}
}

// editConfig reloads, and waits until only the new worker accepts.
func (r *rig) editConfig(edit func(string) string) {
	file := filepath.Join(r.conf.Dir, configFile)
	r.must(os.WriteFile(file, []byte(edit(testbed.ReadFile(r.t, file))), 0o600))
	old := strings.TrimPrefix(r.worker(), "Pid: ")
	r.must(r.load(r.t.Context()))
	testbed.Eventually(r.t, "the old worker is gone", func() bool {
		_, err := os.Stat(filepath.Join("/proc", old))
		return err != nil
	})
}
