//go:build unix

package haproxy

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/go-logr/logr/funcr"

	"github.com/postern-dev/postern/test/testbed"
)

// rig is a real HAProxy with two ports, and backends that answer with their name, the target and X-Note.
type rig struct {
	*Proxy
	t        *testing.T
	ports    [2]uint16
	backends map[BackendID]Backend
	loads    int

	logMutex sync.Mutex
	logLines []string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	testbed.Program(t, "haproxy")
	r := &rig{t: t, backends: map[BackendID]Backend{}}
	for i := range r.ports {
		r.ports[i] = netip.MustParseAddrPort(testbed.FreeAddr(t)).Port()
	}
	for _, id := range []BackendID{"a", "b", "c", "d"} {
		r.addBackend(id, func(w http.ResponseWriter, request *http.Request) {
			fmt.Fprint(w, id, " ", request.RequestURI, " ", request.Header.Get("X-Note"))
		})
	}
	dir, err := os.MkdirTemp("", "haproxy") // t.TempDir is too long for a socket
	r.must(err)
	log := funcr.New(func(_, line string) {
		r.logMutex.Lock()
		defer r.logMutex.Unlock()
		r.logLines = append(r.logLines, line)
	}, funcr.Options{})
	r.Proxy, err = New(t.Context(), Config{Dir: dir, Log: log, Died: func() {}, Loaded: func(string) { r.loads++ }})
	r.must(err)
	t.Cleanup(func() {
		r.Stop(0)
		r.must(os.RemoveAll(dir))
		if t.Failed() {
			t.Log(strings.Join(r.logLines, "\n"))
		}
	})
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) addBackend(id BackendID, handler http.HandlerFunc) {
	server := httptest.NewServer(handler)
	r.t.Cleanup(server.Close)
	r.backends[id] = Backend{Servers: []netip.AddrPort{netip.MustParseAddrPort(server.Listener.Addr().String())}}
}

// model has the hosts on the first port. The second has a.test too, which must never show.
func (r *rig) model(hosts ...Host) *Model {
	settings := Settings{ClientTimeout: Forever, ServerTimeout: Forever, TunnelTimeout: Forever, MaxConnections: 100}
	return &Model{Backends: r.backends, Frontends: []Frontend{
		{Port: r.ports[0], PublicPort: 80, Settings: settings, Hosts: hosts},
		{Port: r.ports[1], PublicPort: 81, Settings: settings, Hosts: []Host{host("a.test", to("", "d"))}},
	}}
}

func (r *rig) apply(hosts ...Host) { r.must(r.Apply(r.t.Context(), r.model(hosts...))) }

func host(name string, matches ...*Match) Host { return Host{Name: name, Matches: matches} }

func to(prefix string, backend BackendID) *Match {
	return &Match{Path: prefix, Action: &Action{Targets: []Target{{Backend: backend, Weight: 1}}}}
}

func (m *Match) with(change func(*Match)) *Match {
	change(m)
	return m
}

// get sends HOST TARGET as it is, and returns the body, or else the status and any location.
func (r *rig) get(request string, headers ...string) string {
	name, target, _ := strings.Cut(request, " ")
	if name != "" {
		headers = append(headers, "Host: "+name)
	}
	conn, err := testbed.TryDial(fmt.Sprint("127.0.0.1:", r.ports[0]))
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n%s\r\n", target, strings.Join(append(headers, ""), "\r\n"))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return strings.TrimSpace(fmt.Sprint(response.StatusCode, " ", response.Header.Get("Location")))
	}
	body, _ := io.ReadAll(response.Body)
	return strings.TrimSpace(string(body))
}

func TestRequestsFindTheirRouteAfterAChangeAndAfterAStart(t *testing.T) {
	r := newRig(t)
	const oddPath = "/x;clear$&'(a)*+,=@%20"
	oddValue := `"]]) os.exit() %[env(HOME)] \; <<` + strings.Repeat("x", pieceSize/2)
	hosts := []Host{
		host("", to("/go", "").with(func(m *Match) { m.Redirect = &Redirect{Status: 302} }), to("", "c")),
		host("*.test", to("", "b")),
		host("a.test",
			to("/exact", "b").with(func(m *Match) { m.Exact = true }),
			to(oddPath, "b"),
			to("/note", "a").with(func(m *Match) { m.Request = []Edit{{Set, Pair{"x-note", oddValue}}} }),
			to("/old", "a").with(func(m *Match) { m.NewPath = &NewPath{Path: "/%41/"} }),
			to("/api", "b").with(func(m *Match) { m.Query = []Pair{{"q", "1 ;"}} }),
			to("/api", "a"), to("/none", "")),
	}
	r.apply()
	for _, when := range []string{"a change", "a start"} {
		r.apply(hosts...)
		for request, want := range map[string]string{
			"a.test /api/x": "a /api/x", "A.Test:80 /api": "a /api", "a.test. /api": "a /api", "a.test.:80 /api": "a /api",
			"a.test /apis": "404", "a.test /exact": "b /exact", "a.test /exact/": "404", "a.test /none": "500",
			"a.test /api?q=1+%3B": "b /api?q=1+%3B", "a.test /api?q=1": "a /api?q=1",
			"a.test " + oddPath: "b " + oddPath, "a.test /note": "a /note " + oddValue, "a.test /old/x?y": "a /%41/x?y",
			"x.a.test /api": "b /api", "test /": "c /", "[::1]:80 /": "c /", " /": "c /",
			"other /go?x": "302 http://other/go?x", " /go": "302 http://127.0.0.1/go",
			fmt.Sprintf("|%d|/ /", r.ports[1]): "400", "inner:.test /": "400", "inner/.test /": "400", "a.test:x /api": "400",
		} {
			if got := r.get(request); got != want {
				t.Errorf("after %s, %q got %.80q, want %.80q", when, request, got, want)
			}
		}
		r.Stop(0)
	}
	if r.loads != 2 {
		t.Errorf("HAProxy was loaded %d times, want only the two starts", r.loads)
	}
}

// steppedConn calls before ahead of each command.
type steppedConn struct {
	net.Conn
	before func()
}

func (c steppedConn) Write(command []byte) (int, error) {
	c.before()
	return c.Conn.Write(command)
}

func TestAtEachStepOfAChangeARequestFollowsTheOldRouteOrTheNew(t *testing.T) {
	r := newRig(t)
	layouts := [][]Host{
		{},
		{host("", to("", "a"))},
		{host("", to("/1/2/3", "d"), to("/1/2", "c"), to("/1", "b"), to("", "a"))},
		{host("", to("/1", "d")), host("*.test", to("/1/2", "b")), host("a.test", to("", "c"))},
		{host("*.a.test", to("/1", "a")), host("a.test", to("/1/2/3", "b"))},
	}
	answers := func() (all []string) {
		for _, request := range []string{"a.test /1/2/3", "a.test /1/2", "b.test /1/2", "b.test /1", "b.a.test /1/2"} {
			all = append(all, request+" -> "+r.get(request))
		}
		return all
	}
	var settled [][]string
	for _, layout := range layouts {
		r.apply(layout...)
		settled = append(settled, answers())
	}
	for from := range layouts {
		for next := range layouts {
			r.apply(layouts[from]...)
			check := func(old []string) {
				for i, got := range answers() {
					if got != old[i] && got != settled[next][i] {
						t.Errorf("from layout %d to %d: %s", from, next, got)
					}
				}
			}
			api := r.api()
			api.ask("show version")
			api.conn = steppedConn{api.conn, func() { check(settled[from]) }}
			r.must(r.state.update(api, r.model(layouts[next]...)))
			api.close()
			check(settled[next])
		}
	}
}

func TestASlotIsNotReusedWhileARequestIsInIt(t *testing.T) {
	r := newRig(t)
	arrived, answer := make(chan struct{}), make(chan string, 1)
	r.addBackend("slow", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close") // an idle connection would hold the slot for some seconds more
		arrived <- struct{}{}
		<-arrived
	})
	r.apply(host("", to("", "slow")))
	go func() { answer <- r.get("a.test /") }()
	<-arrived
	slot := r.state.pool.byHolder["slow"]
	delete(r.backends, "slow")
	r.apply()
	slot.idleSince = slot.idleSince.Add(-2 * quarantine)
	r.must(r.Sweep())
	if slot.holder == "" {
		t.Error("the slot is free, so a retry could reach its next holder")
	}
	close(arrived)
	if got := <-answer; got != "" {
		t.Errorf("the request got %s", got)
	}
	testbed.Eventually(t, "the slot is free", func() bool { return r.Sweep() == nil && slot.holder == "" })
}

func TestReloadsInARowAllTakeEffect(t *testing.T) {
	r := newRig(t)
	for i := range 8 {
		m := r.model(host("", to("", "a")))
		m.Frontends[0].MaxConnections += i
		r.must(r.Apply(t.Context(), m))
	}
	if got := r.get("a.test /"); got != "a /" || r.loads != 8 {
		t.Errorf("got %q after %d loads", got, r.loads)
	}
}

// Apply first checks the configuration, which mostly gives the master time enough, unless it is short of CPU.
func TestAReloadRightAfterAnotherIsNotLost(t *testing.T) {
	r := newRig(t)
	r.apply(host("a.test", to("", "a")))
	for range 20 {
		r.must(r.load(t.Context()))
	}
	if got := r.get("a.test /"); r.loads != 21 || got != "a /" {
		t.Errorf("after %d loads got %q, want 21 and the route", r.loads, got)
	}
}

func TestAStopRightAfterAReloadIsNotLost(t *testing.T) {
	r := newRig(t)
	for range 10 {
		r.apply(host("a.test", to("", "a")))
		r.must(r.load(t.Context()))
		if r.Stop(testbed.Patience); !r.master.ProcessState.Exited() {
			t.Fatalf("HAProxy did not drain: %s", r.master.ProcessState)
		}
	}
}

// The newest worker is idle, so it exits at the first signal. A second one would kill it, and the master would then kill the rest.
func TestAStopWaitsForTheRequestOfAnOldWorker(t *testing.T) {
	r := newRig(t)
	arrived, release := make(chan struct{}), make(chan struct{})
	r.addBackend("slow", func(w http.ResponseWriter, _ *http.Request) {
		arrived <- struct{}{}
		<-release
		fmt.Fprint(w, "done")
	})
	for round := range 6 {
		r.apply(host("", to("", "slow")))
		answer := make(chan string, 1)
		go func() { answer <- r.get("a.test /") }()
		<-arrived
		r.must(r.load(t.Context()))
		newest, err := strconv.Atoi(strings.TrimPrefix(r.worker(), "Pid: "))
		r.must(err)
		var stopping sync.WaitGroup
		stopping.Go(func() { r.Stop(testbed.Patience) })
		testbed.Eventually(t, "the newest worker is gone", func() bool { return syscall.Kill(newest, 0) != nil })
		release <- struct{}{}
		stopping.Wait()
		if got := <-answer; got != "done" || !r.master.ProcessState.Success() {
			t.Fatalf("in round %d the request got %q, and HAProxy ended with %s", round, got, r.master.ProcessState)
		}
	}
}

func TestHAProxysMessagesAboutRoutineChangesAreNotLogged(t *testing.T) {
	r := newRig(t)
	r.apply(host("", to("", "a")))
	r.backends["a"], r.backends["b"] = r.backends["c"], Backend{}
	r.apply(host("", to("", "a")))
	r.must(r.Sweep())
	r.must(r.load(t.Context()))
	r.Stop(testbed.Patience)
	for _, line := range r.logLines {
		if !strings.Contains(line, "HAProxy has exited") {
			t.Errorf("the log has %s", line)
		}
	}
}

func TestTheDeathOfAWorkerIsInTheLog(t *testing.T) {
	r := newRig(t)
	r.apply()
	worker, err := strconv.Atoi(strings.TrimPrefix(r.worker(), "Pid: "))
	r.must(err)
	r.must(r.await(t.Context(), r.masterListens))
	r.must(syscall.Kill(worker, syscall.SIGKILL))
	<-r.exited
	if !strings.Contains(strings.Join(r.logLines, "\n"), "exited with code 137") {
		t.Error("the log does not tell of it")
	}
}
