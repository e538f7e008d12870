package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"

	"github.com/postern-dev/postern/test/testbed"
)

var withWebPort = []string{"--web-listen", "127.0.0.1:0"}

func startWebSite(t *testing.T, args ...string) *site {
	t.Helper()
	return startSite(t, append(args, withWebPort...)...)
}

// webLogin logs in as alice over a WebSocket on conn.
func (s *site) webLogin(conn net.Conn, header http.Header) (*testbed.Client, error) {
	s.t.Helper()
	return testbed.ConnectOver(s.t, testbed.OverWebSocket(s.t, conn, header), testbed.ClientConfig("alice", s.key))
}

func (s *site) mustWebLogin() *testbed.Client {
	s.t.Helper()
	client, err := s.webLogin(testbed.Dial(s.t, s.WebAddr()), nil)
	must(s.t, err)
	return client
}

// askWeb sends text to the web port, and returns the response's status and body.
func (s *site) askWeb(text string) string {
	s.t.Helper()
	conn := testbed.Dial(s.t, s.WebAddr())
	_, err := io.WriteString(conn, text)
	must(s.t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(s.t, err)
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

func forwardedFor(entries ...string) http.Header { return http.Header{"X-Forwarded-For": entries} }

func TestALoginOverAWebSocketIsAuditedAndRevokedLikeAnyOther(t *testing.T) {
	t.Parallel()
	s := startWebSite(t)
	conn := testbed.Dial(t, s.WebAddr())
	client, err := s.webLogin(conn, nil)
	must(t, err)
	s.Stdout.WaitFor(`"event":"login"`, fmt.Sprintf(`"source":%q`, conn.LocalAddr()))
	stream := client.Open(s.backend.Addr)
	stream.AssertAlive()

	s.dir.Delete("alice-db")
	stream.WaitClosed()
	client.AssertRefused(s.backend.Addr)
	s.dir.Delete("alice-key")
	client.WaitEnded()
}

func TestTheWebPortAnswersHealthChecksAndExplainsOtherRequests(t *testing.T) {
	t.Parallel()
	s := startWebSite(t, "--verbose")
	assertMentions(t, s.askWeb("GET / HTTP/1.0\r\n\r\n"), "200 ok")
	assertMentions(t, s.askWeb("GET /readyz HTTP/1.1\r\nHost: a\r\n\r\n"), "200 ok")
	assertMentions(t, s.askWeb("GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n"), "404 ", "/ssh")
	assertMentions(t, s.askWeb("GET /ssh?secret HTTP/1.1\r\nHost: a\r\n\r\n"), "426 ", "postern connect")
	assertMentions(t, s.askWeb("GET /ssh HTTP/1.1\r\nAuthorization secret\r\n\r\n"), "400 ")
	assertMentions(t, s.askWeb("SSH-2.0-OpenSSH_9.2\r\n"), "400 ", "plain SSH")
	for _, origin := range []string{"https://elsewhere.test", "http://web.test", "null"} {
		if _, status := testbed.Upgrade(t, testbed.Dial(t, s.WebAddr()), http.Header{"Origin": {origin}}); status != http.StatusForbidden {
			t.Errorf("a page at %s got %d", origin, status)
		}
	}
	const refused = 7
	testbed.Eventually(t, "the refusals are logged", func() bool { return len(s.Stderr.Lines("no login")) >= refused })
	if len(s.Stderr.Lines("no login")) != refused || s.Stderr.Contains("secret") {
		t.Error("a health check or a request's credentials were logged")
	}
}

func TestOnlyAListedProxyGivesTheClientsAddress(t *testing.T) {
	t.Parallel()
	needLoopbackRange(t)
	const office, elsewhere = "192.0.2.7", "198.51.100.9"
	s := startWebSite(t, "--forwarded-for-from", balancerIP)
	from := func(ip string, header http.Header) (*testbed.Client, error) {
		return s.webLogin(dialFrom(t, ip, s.WebAddr()), header)
	}
	s.apply(testbed.Authorized("alice-key", "alice", fmt.Sprintf("from=%q %s", office, s.key.Line)))
	_, err := from(balancerIP, forwardedFor(elsewhere+", "+office, balancerIP))
	must(t, err)
	s.Stdout.WaitFor(`"event":"login"`, `"source":"`+office+`:0"`)
	if _, err := from(balancerIP, forwardedFor(office, elsewhere)); err == nil {
		t.Error("a client's own entry was believed")
	}
	s.Stdout.WaitFor(`"event":"denial"`, `"source":"`+elsewhere+`:0"`)

	for _, patterns := range []string{office, strangerIP, "*", "*,!" + elsewhere, "0.0.0.0/0"} {
		s.apply(testbed.Authorized("alice-key", "alice", fmt.Sprintf("from=%q %s", patterns, s.key.Line)))
		if _, err := from(strangerIP, forwardedFor(office)); err == nil {
			t.Errorf("a request through an unlisted proxy passed from=%q", patterns)
		}
	}
	s.Stdout.WaitFor(`"event":"denial"`, `"source":"unknown via `+strangerIP+`:`, "whose address is not known")

	s.apply(testbed.Authorized("alice-key", "alice", s.key.Line),
		testbed.Allows("alice-db", `alice: {dial: [%q], when: 'source.ip != "%s"'}`, s.backend.Addr, elsewhere))
	unknown, err := from(strangerIP, forwardedFor(office))
	must(t, err)
	unknown.AssertRefused(s.backend.Addr)
	direct, err := from(strangerIP, nil)
	must(t, err)
	direct.Open(s.backend.Addr).AssertAlive()
	s.Stdout.WaitFor(`"event":"login"`, `"source":"`+strangerIP+`:`)
	if lines := s.Stdout.Lines(`"event":"login"`, office); len(lines) != 1 || s.Stdout.Contains(`"event":"denial"`, office) {
		t.Error("the audit log shows a claimed address")
	}
}

func TestTheHandshakeTimeoutCoversARequestThatNeverEnds(t *testing.T) {
	t.Parallel()
	s := startWebSite(t, "--handshake-timeout", "200ms")
	silent, unfinished := testbed.Dial(t, s.WebAddr()), testbed.Dial(t, s.WebAddr())
	fmt.Fprint(unfinished, "GET /ssh HTTP/1.1\r\nHost: a\r\n")
	silent.WaitClosed()
	unfinished.WaitClosed()
}

func TestConnectionsInTheirHTTPPhaseShareThePoolOfTheSSHPort(t *testing.T) {
	t.Parallel()
	s := startWebSite(t, "--max-unauthenticated", "1", "--handshake-timeout", "1h")
	oldest := testbed.Dial(t, s.SSHAddr)
	testbed.ReadLine(t, oldest)
	silent := testbed.Dial(t, s.WebAddr())
	oldest.WaitClosed()
	s.mustWebLogin().Open(s.backend.Addr).AssertAlive()
	silent.WaitClosed()
	s.assertLimited("unauthenticated", 2)
}

func TestIdleWebSocketsBehindAListedProxyEvictOnlyThoseOfTheSameClient(t *testing.T) {
	t.Parallel()
	const room, crowd = 4, 10
	s := startWebSite(t, "--max-unauthenticated", fmt.Sprint(room), "--handshake-timeout", "1h", "--forwarded-for-from", "127.0.0.1")
	arrive := func(ip string) net.Conn {
		conn := testbed.OverWebSocket(t, testbed.Dial(t, s.WebAddr()), forwardedFor(ip))
		greeted := bufferedConn{conn, bufio.NewReader(conn)}
		_, err := greeted.reader.Peek(1)
		must(t, err)
		return greeted
	}
	office := arrive("192.0.2.7")
	for range crowd {
		arrive("198.51.100.9")
	}
	s.assertLimited("unauthenticated", 1+crowd-room)
	if !s.logsInOver(office) {
		t.Error("the crowd pushed the office out")
	}
}

func TestBytesBeforeALoginAreBoundedEvenIfTheyCarryNoSSH(t *testing.T) {
	t.Parallel()
	s := startWebSite(t, "--verbose", "--handshake-timeout", "1h")
	long := testbed.Dial(t, s.WebAddr())
	fmt.Fprint(long, "GET /ssh HTTP/1.1\r\nCookie: ", strings.Repeat("a", 40<<10))
	long.WaitClosed()
	s.WaitLog("no login", "headers are longer than")

	conn := testbed.Dial(t, s.WebAddr())
	testbed.OverWebSocket(t, conn, nil)
	emptyMessage := string([]byte{0x80 | byte(websocket.MessageBinary), 0x80, 0, 0, 0, 0})
	fmt.Fprint(conn, strings.Repeat(emptyMessage, 100_000))
	conn.WaitClosed()
	s.WaitLog("no login", "frames came before a login")
}

func TestTheWebPortDrainsLikeTheSSHPort(t *testing.T) {
	t.Parallel()
	t.Run("during the delay it fails health checks, and accepts", func(t *testing.T) {
		t.Parallel()
		s := startWebSite(t, "--shutdown-delay", "1h")
		s.Signal(syscall.SIGTERM)
		testbed.Eventually(t, "the health check fails", func() bool { return strings.HasPrefix(s.askWeb("GET / HTTP/1.0\r\n\r\n"), "503") })
		s.mustWebLogin().Open(s.backend.Addr).AssertAlive()
	})
	t.Run("then it closes, and open streams finish", func(t *testing.T) {
		t.Parallel()
		s := startWebSite(t, "--drain-timeout", "1h", "--handshake-timeout", "1h")
		testbed.Dial(t, s.WebAddr()) // must not hold up the exit
		idle, stream := s.mustWebLogin(), s.mustWebLogin().Open(s.backend.Addr)
		s.drain()
		waitReleased(t, s.WebAddr())
		idle.WaitEnded()
		stream.AssertAlive()
		stream.Close()
		s.assertExitsCleanly()
	})
}

func TestTheWebPortIsTheGatewaysOwn(t *testing.T) {
	t.Parallel()
	p := startPeer(t, withWebPort...)
	p.allow(`dial: ["*:*"], listen: [%q]`, p.WebAddr())
	client := p.mustWebLogin()
	client.AssertRefused(p.WebAddr())
	assertCannotListen(t, client, p.WebAddr())
	p.setRules(importRule(p.WebAddr(), p.backend.Addr))
	p.WaitLog(p.WebAddr(), "address already in use")
	p.mustWebLogin()
}

// webHops returns the hops that log in to p as west through its web port. The SSH hop's own address speaks no SSH.
func (p *peer) webHops(webAddr string) []string {
	return []string{sshHop("west", p.AdminAddr, p.identity), "ws://" + webAddr}
}

func TestALinkOverAWebSocketPassesOnResetsAndCutsAndReconnects(t *testing.T) {
	onBothKinds(t, func(t *testing.T, kind *linkKind) {
		near, far := kind.startPeer(), kind.startPeer(withWebPort...)
		resetting := testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(conn net.Conn) error {
			_, _ = conn.Read(make([]byte, 1))
			return conn.(*net.TCPConn).SetLinger(0)
		})
		far.admit("west", near.identity, "dial: [%q, %q]", far.backend.Addr, resetting.Addr)
		network, addr, toResetting := testbed.StartRelay(t, far.WebAddr()), testbed.FreeAddr(t), testbed.FreeAddr(t)
		hops := far.webHops(network.Addr)
		near.setRules(importRule(addr, far.backend.Addr, hops...), importRule(toResetting, resetting.Addr, hops...))
		stream := waitEchoing(t, addr)
		if kind.fast { // plain SSH has no reset
			broken := testbed.Dial(t, toResetting)
			fmt.Fprint(broken, "x")
			assertReset(t, broken)
		}

		network.Cut()
		assertReset(t, stream)
		network.Restore()
		stream = waitEchoing(t, addr)
		far.dir.Delete("west-grant")
		assertReset(t, stream)
	})
}

func TestAWebSocketHopThatFailsSaysWhyWithoutItsCredentials(t *testing.T) {
	t.Parallel()
	near, far := startPeer(t, "--verbose"), startPeer(t, withWebPort...)
	for url, cause := range map[string]string{
		"ws://secret:secret@" + far.WebAddr() + "/other": "404 Not Found",
		"wss://secret:secret@" + far.WebAddr():           "does not speak TLS",
		"ws://secret:secret@" + far.SSHAddr:              "speaks plain SSH",
	} {
		near.imports(far.backend.Addr, far.hop("west"), url)
		near.WaitLog(cause)
	}
	if near.Stderr.Contains("secret") || near.Stdout.Contains("secret") {
		t.Error("the credentials were shown")
	}
}
