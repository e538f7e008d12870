package connect

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/net/proxy"

	"github.com/postern-dev/postern/test/testbed"
)

func TestWithNoTargetItFollowsTheGrants(t *testing.T) {
	sockets := testbed.SocketDir(t)
	s := newSite(t).start("--socket-dir", sockets)
	client := connected(t, s.asAlice(s.SSHAddr, testbed.Port(s.local)+":postern:80"))
	page, err := testbed.Request(http.DefaultClient, http.MethodGet, "http://"+s.local)
	must(t, err)
	if page.Body.Close(); page.StatusCode != http.StatusOK {
		t.Errorf("the page answers %s", page.Status)
	}
	db := testbed.ForwardedAddr(client.Stdout, s.db.Addr)
	assertMentions(t, s.Login("alice", s.key).MustRun("ls -o json", ""), `"localPort":`+testbed.Port(db))
	kept := echoing(t, db)

	cache := "unix://" + testbed.Serve(t, testbed.Listen(t, sockets+"/cache"), testbed.Echo).Addr
	s.dir.Apply(testbed.Allows("cache", "alice: {dial: [%q]}", cache))
	local := testbed.ForwardedAddr(client.Stderr, cache)
	cut := echoing(t, local)

	s.dir.Delete("cache")
	assertReset(t, cut)
	client.Stderr.WaitFor(cache + ": closed: ")
	client.Stderr.WaitFor("no longer forwarding", cache)
	if testbed.Listening(local) {
		t.Errorf("%s is still open", local)
	}
	kept.AssertAlive()

	client.Signal(os.Interrupt)
	if status := client.Wait(); status != 0 {
		t.Errorf("exited with %d after Ctrl-C", status)
	}
	assertReset(t, kept)
}

func TestAHalfCloseAndAResetPassThroughEitherKindOfLink(t *testing.T) {
	t.Parallel()
	for _, fast := range []string{"true", "false"} {
		t.Run("fast="+fast, func(t *testing.T) {
			s := newSite(t).start("--fast-links=" + fast)
			client := connected(t, s.asAlice(s.SSHAddr, s.forward))
			whole := echoing(t, s.local)
			_, err := whole.Write([]byte("last"))
			must(t, err)
			must(t, whole.CloseWrite())
			if rest := whole.WaitClosed(); rest != "last" {
				t.Errorf("got %q after a half-close", rest)
			}
			must(t, s.db.Last().WaitEnded())

			cut := echoing(t, s.local)
			s.dir.Delete("alice-db")
			assertReset(t, cut)
			client.Stderr.WaitFor(s.db.Addr + ": closed: ")
			assertRefused(t, s.local)
			client.Stderr.WaitFor("cannot reach " + s.db.Addr + ": no grant")
		})
	}
}

func TestItUsesTheFastLink(t *testing.T) {
	s := newSite(t).start()
	first := make(chan string, 1)
	tap := testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(conn net.Conn) error {
		var sent bytes.Buffer
		defer func() { first <- sent.String() }()
		return splice(conn, io.TeeReader(conn, &sent), s.SSHAddr)
	})
	client := connected(t, s.asAlice(tap.Addr, s.forward))
	echoing(t, s.local)
	client.Kill()
	const tlsHandshake = "\x16\x03"
	if _, after, _ := strings.Cut(<-first, "\r\n"); !strings.HasPrefix(after, tlsHandshake) {
		t.Errorf("after its greeting it sent %.20q, want TLS", after)
	}
}

func TestATargetOnRequestSaysHowToAskAndWorksOnceApproved(t *testing.T) {
	s := newSite(t)
	s.dir.Apply(testbed.Allows("alice-db", "alice: {dial: [%q], approval: {by: [self], max: 1h}}", s.db.Addr))
	s.start()
	named, all := connected(t, s.asAlice(s.SSHAddr, s.forward)), connected(t, s.asAlice(s.SSHAddr))
	named.Stdout.WaitFor(s.db.Addr, "on request")
	all.Stderr.WaitFor("you may ask for " + s.db.Addr)
	assertRefused(t, s.local)
	named.Stderr.WaitFor("cannot reach "+s.db.Addr, "to ask, run: ssh", "request "+s.db.Addr)

	s.Login("alice", s.key).MustRun("request "+s.db.Addr+" --reason test --wait", "")
	echoing(t, s.local)
	echoing(t, testbed.ForwardedAddr(all.Stderr, s.db.Addr))
}

func TestATakenPortSaysWhatToDo(t *testing.T) {
	s := newSite(t).start()
	testbed.Listen(t, s.local)
	assertFails(t, s.asAlice(s.SSHAddr, s.forward),
		"cannot listen on port "+testbed.Port(s.local)+" for "+s.db.Addr, "address already in use", "choose another", "PORT:"+s.db.Addr)

	first := connected(t, s.asAlice(s.SSHAddr))
	local := testbed.ForwardedAddr(first.Stdout, s.db.Addr)
	assertFails(t, s.asAlice(s.SSHAddr, "--", "true"), "cannot listen on port "+testbed.Port(local))
	second := connected(t, s.asAlice(s.SSHAddr))
	second.Stdout.WaitFor(testbed.Port(local)+" is taken", s.db.Addr)
	first.Kill()
	second.Stderr.WaitFor("forwarding localhost:" + testbed.Port(local))
	echoing(t, local)
}

func TestSOCKSReachesWhatIsGranted(t *testing.T) {
	s := newSite(t).start()
	client := connected(t, s.asAlice(s.SSHAddr, "--socks", testbed.Port(s.local)))
	socks, err := proxy.SOCKS5("tcp", s.local, nil, nil)
	must(t, err)
	conn, err := socks.Dial("tcp", s.db.Addr)
	must(t, err)
	testbed.NewStream(t, conn).AssertAlive()

	other := testbed.StartBackend(t).Addr
	_, err = socks.Dial("tcp", other)
	assertMentions(t, fmt.Sprint(err), "not allowed")
	client.Stderr.WaitFor("cannot reach " + other)
}

func TestACommandRunsWithTheForwardsAndGivesItsStatus(t *testing.T) {
	s := newSite(t).start()
	dial := "exec 3<>/dev/tcp/127.0.0.1/" + testbed.Port(s.local) + "; "
	run := func(script string) *testbed.Process {
		return testbed.Start(t, s.asAlice(s.SSHAddr, s.forward, "--", testbed.Program(t, "bash"), "-c", script))
	}
	client := run(dial + "echo hello >&3; head -n1 <&3; exit 42")
	if status := client.Wait(); status != 42 || client.Stdout.String() != "hello\n" {
		t.Errorf("exited with %d and printed %q", status, client.Stdout)
	}

	// The forwards outlast an interrupt that the command handles.
	client = run("trap '" + dial + "echo after >&3; head -n1 <&3' INT; echo ready; while :; do sleep 0.05; done")
	client.Stdout.WaitFor("ready")
	client.Signal(os.Interrupt)
	client.Stdout.WaitFor("after")
	client.Signal(syscall.SIGTERM)
	if status := client.Wait(); status != 128+int(syscall.SIGTERM) {
		t.Errorf("exited with %d after SIGTERM", status)
	}
}

func TestWhatACommandHasWrittenArrivesAfterItsExit(t *testing.T) {
	s := newSite(t)
	const size = 8 << 20
	received := make(chan int64, 1)
	sink := testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(conn net.Conn) error {
		n, err := io.Copy(io.Discard, conn)
		received <- n
		return err
	})
	s.dir.Apply(testbed.Allows("sink", "alice: {dial: [%q]}", sink.Addr))
	s.start()
	port := testbed.Port(s.local)
	script := fmt.Sprintf("head -c %d /dev/zero >/dev/tcp/127.0.0.1/%s", size, port)
	testbed.MustRun(t, s.asAlice(s.SSHAddr, port+":"+sink.Addr, "--", testbed.Program(t, "bash"), "-c", script))
	must(t, sink.Last().WaitEnded())
	if n := <-received; n != size {
		t.Errorf("%d of %d bytes arrived", n, size)
	}
}

func TestAWrongAddressOrArgumentIsExplained(t *testing.T) {
	s := newSite(t)
	nobody := testbed.FreeAddr(t)
	assertFails(t, s.asAlice(nobody), "connection refused", "127.0.0.1:2222")
	assertFails(t, s.asAlice(testbed.StartSSHD(t, s.key, s.hostKey).Addr), "this is not a postern gateway")
	assertFails(t, s.asAlice(nobody, "psql"), `"psql" has no port`, "a command goes after --")
	assertFails(t, s.asAlice(nobody, "--", "no-such-program"), "no-such-program", "not found")
	assertFails(t, s.asAlice(nobody, "--stdio"), "--stdio takes only the gateway")
	assertFails(t, testbed.ConnectCommand(t), "usage: postern connect")
}
