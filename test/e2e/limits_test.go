package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/test/testbed"
)

// loginBystander logs in as bob, who may dial the backend.
func (s *site) loginBystander() *testbed.Client {
	s.t.Helper()
	key := testbed.NewKey(s.t)
	s.apply(testbed.Authorized("bob-key", "bob", key.Line),
		testbed.Allows("bob-db", "bob: {dial: [%q]}", s.backend.Addr))
	return s.Login("bob", key)
}

func (s *site) assertLimited(limit string, want float64) {
	s.t.Helper()
	if got := s.Metric(fmt.Sprintf("postern_limited_total{limit=%q}", limit)); got != want {
		s.t.Errorf("the limit on %s counts %v refusals, want %v", limit, got, want)
	}
}

func TestALoginPastTheLimitIsToldWhyUntilAnotherEnds(t *testing.T) {
	t.Parallel()
	s := startSite(t, "--max-logins-per-user", "2")
	first, second := s.login(), s.login()

	var banner string
	config := testbed.ClientConfig("alice", s.key)
	config.BannerCallback = func(message string) error { banner = message; return nil }
	if _, err := testbed.Connect(t, s.SSHAddr, config); err == nil {
		t.Fatal("a third login got in")
	}
	assertMentions(t, banner, "alice is at the limit of open logins, which is 2", "--max-logins-per-user")
	s.assertLimited("logins", 1)
	s.loginBystander().Open(s.backend.Addr).AssertAlive()
	second.Open(s.backend.Addr).AssertAlive()

	first.Close()
	s.login()
}

func TestTheStreamLimitSpansLoginsAndListenersUntilAStreamEnds(t *testing.T) {
	t.Parallel()
	s := startSite(t, "--max-streams-per-user", "2")
	addr := s.grantedAddr()
	first, second := s.login(), s.login()
	listener, err := second.Listen("tcp", addr)
	must(t, err)
	testbed.Serve(t, listener, testbed.Echo)
	dialled, forwarded := first.Open(s.backend.Addr), echoing(t, addr)

	_, err = second.TryOpen(s.backend.Addr)
	refusal, ok := errors.AsType[*ssh.OpenChannelError](err)
	if !ok || refusal.Reason != ssh.ResourceShortage {
		t.Fatalf("a third stream: got %v, want a shortage", err)
	}
	assertMentions(t, refusal.Message, "alice is at the limit of open streams, which is 2", "--max-streams-per-user")
	assertLeadsNowhere(t, addr)
	s.Stdout.WaitFor(addr, "--max-streams-per-user")
	s.assertLimited("streams", 2)
	s.loginBystander().Open(s.backend.Addr).AssertAlive()
	forwarded.AssertAlive()

	dialled.Close()
	second.Open(s.backend.Addr).AssertAlive()
}

func TestAListenerPastTheLimitIsRefusedUntilAnotherIsCancelled(t *testing.T) {
	t.Parallel()
	s := startSite(t, "--max-listeners-per-user", "1")
	held, further, bobs := testbed.FreeAddr(t), testbed.FreeAddr(t), testbed.FreeAddr(t)
	s.apply(testbed.Allows("ports", "alice: {listen: [%q, %q]}\nbob: {listen: [%q]}", held, further, bobs))
	first, second := s.login(), s.login()
	listener, err := first.Listen("tcp", held)
	must(t, err)

	for _, addr := range []string{further, "127.0.0.1:0"} {
		assertCannotListen(t, second, addr)
		assertMentions(t, s.Stdout.WaitFor(`"event":"denial"`, addr), "alice is at the limit of open listeners, which is 1",
			"--max-listeners-per-user")
	}
	s.assertLimited("listeners", 2)
	_, err = s.loginBystander().Listen("tcp", bobs)
	must(t, err)

	for range 200 { // the quota is back by the time that the cancel is answered
		must(t, listener.Close())
		listener, err = second.Listen("tcp", further)
		must(t, err)
	}
}

// Input that nobody reads would wait in the SSH library, where no limit sees it.
func TestASessionThatAsksForNoShellHoldsNoInput(t *testing.T) {
	t.Parallel()
	channel, _, err := startSite(t).login().OpenChannel("session", nil)
	must(t, err)
	defer time.AfterFunc(testbed.Patience, func() { channel.Close() }).Stop()
	const twoWindows = 4 << 20
	_, err = channel.Write(make([]byte, twoWindows))
	must(t, err)
}

// idleFrom connects from a source address, and says nothing once the gateway has spoken.
func idleFrom(t *testing.T, source, addr string) *testbed.Stream {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	conn, err := dialer.DialContext(t.Context(), "tcp", addr)
	must(t, err)
	idle := testbed.NewStream(t, conn)
	must(t, conn.SetReadDeadline(time.Now().Add(2*testbed.Patience)))
	_, err = conn.Read(make([]byte, 1))
	must(t, err)
	return idle
}

func TestIdleUnauthenticatedConnectionsAreClosedOldestFirstAndCannotBlockLogins(t *testing.T) {
	t.Parallel()
	needLoopbackRange(t)
	const room, crowd = 4, 20
	s := startSite(t, "--max-unauthenticated", fmt.Sprint(room), "--handshake-timeout", "1h")
	before := s.login().Open(s.backend.Addr)
	idleFrom(t, "127.0.0.2", s.SSHAddr) // the oldest of all, but alone at its address
	var idle []*testbed.Stream
	for range crowd {
		idle = append(idle, idleFrom(t, "127.0.0.1", s.SSHAddr))
	}
	const evicted = 1 + crowd - room
	for _, conn := range idle[:evicted] {
		conn.WaitClosed()
	}
	s.assertLimited("unauthenticated", evicted)

	_, err := s.TryLogin("alice", s.key)
	must(t, err)
	before.AssertAlive()
}

func TestTheHandshakeTimeoutEndsOnlyThoseWhoHaveNotLoggedIn(t *testing.T) {
	t.Parallel()
	s := startSite(t, "--handshake-timeout", "2s")
	stream := s.login().Open(s.backend.Addr)
	testbed.Dial(t, s.SSHAddr).WaitClosed()
	stream.AssertAlive()
}

func TestAClientMayOfferFourDozenKeys(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	for wrong, wantIn := range map[int]bool{47: true, 48: false} {
		var keys []testbed.Key
		for range wrong {
			keys = append(keys, testbed.NewKey(t))
		}
		if _, err := s.TryLogin("alice", append(keys, s.key)...); (err == nil) != wantIn {
			t.Errorf("with the right key after %d wrong ones: got %v", wrong, err)
		}
	}
}

func TestAClientThatSendsTooMuchBeforeALoginIsClosed(t *testing.T) {
	t.Parallel()
	s := startSite(t, "--verbose", "--handshake-timeout", "1h")
	conn := testbed.Dial(t, s.SSHAddr)
	// This is SSH_MSG_IGNORE, which may come at any time.
	ignore := []byte{0, 0, 0, 12, 6, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
	_, _ = conn.Write(append([]byte("SSH-2.0-talkative\r\n"), bytes.Repeat(ignore, 1<<20/len(ignore))...)) // it is cut short
	conn.WaitClosed()
	s.WaitLog("more than 262144 bytes came before a login")
}

func TestAConfigMapPastALimitIsInvalidAndSaysWhichFlagToRaise(t *testing.T) {
	t.Parallel()
	proxies := strings.Repeat(`, "socks5://127.0.0.1:1"`, 3)
	for flag, c := range map[string]struct{ limit, kind, key, text string }{
		"--max-yaml-values": {"20", "allows", "allows", "a: &a {dial: [w:1, w:2, w:3, w:4]}\nb: *a\nc: *a\nd: *a"},
		"--max-yaml-depth":  {"4", "facts", "facts", "a: &a [[x]]\nb: [[[*a]]]"},
		"--max-hops":        {"2", "rules", "tunnel", fmt.Sprintf(`- {bind: [%q], proxy: ["127.0.0.1:1"%s]}`, testbed.FreeAddr(t), proxies)},
	} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			large := testbed.ConfigMap("large", c.kind, map[string]string{c.key: c.text})
			if c.kind == "facts" {
				large.Name, large.Data["valid_until"] = "facts-large", time.Now().Add(time.Hour).Format(time.RFC3339)
			}
			file := testbed.TempFile(t, "large.yaml", testbed.Manifest(t, large))
			testbed.MustRun(t, testbed.Postern(t, "check", file))
			assertMentions(t, testbed.Run(t, testbed.Postern(t, "check", flag, c.limit, file)).Stdout.String(), large.Name, flag)

			s := startSite(t, flag, c.limit)
			s.apply(large)
			s.WaitLog(large.Name, flag)
			s.login().Open(s.backend.Addr).AssertAlive()
		})
	}
}

func TestOutOfDescriptorsOpenStreamsGoOnAndTheGatewayRecovers(t *testing.T) {
	t.Parallel()
	const descriptors = 40
	s := startSite(t)
	testbed.MustRun(t, testbed.Command(testbed.Program(t, "prlimit"), fmt.Sprint("--pid=", s.PID()), fmt.Sprint("--nofile=", descriptors)))
	client := s.login()
	open := client.Open(s.backend.Addr)

	var crowd []*testbed.Stream
	for range 2 * descriptors {
		crowd = append(crowd, testbed.Dial(t, s.SSHAddr))
	}
	testbed.Eventually(t, "a dial finds no descriptor", func() bool {
		_, err := client.TryOpen(s.backend.Addr)
		return err != nil && strings.Contains(err.Error(), "too many open files")
	})
	open.AssertAlive()

	key := testbed.NewKey(t)
	s.dir.Apply(testbed.Authorized("carol-key", "carol", key.Line)) // which it cannot read yet
	s.WaitLog(s.dir.Path, "too many open files")
	for _, conn := range crowd {
		conn.Close()
	}
	s.Login("carol", key)
	s.login().Open(s.backend.Addr).AssertAlive()
}
