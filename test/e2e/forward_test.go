package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/net/proxy"

	"github.com/postern-dev/postern/test/testbed"
)

// forwardings are the ways to lead a connection through the gateway. Each sets one up to a backend
// that runs handle, and returns where to connect.
var forwardings = map[string]func(s *site, handle func(net.Conn) error) string{
	"ssh -L to a port": func(s *site, handle func(net.Conn) error) string {
		return s.forwardLocal(testbed.Serve(s.t, testbed.Listen(s.t, "127.0.0.1:0"), handle).Addr)
	},
	"ssh -L to a socket": func(s *site, handle func(net.Conn) error) string {
		return s.forwardLocal(testbed.Serve(s.t, testbed.Listen(s.t, s.socket("db")), handle).Addr)
	},
	"ssh -R from a port": func(s *site, handle func(net.Conn) error) string {
		return s.forwardRemote(testbed.FreeAddr(s.t), testbed.Serve(s.t, testbed.Listen(s.t, "127.0.0.1:0"), handle).Addr)
	},
	"ssh -R from a socket": func(s *site, handle func(net.Conn) error) string {
		return s.forwardRemote(s.socket("relay"), testbed.Serve(s.t, testbed.Listen(s.t, "127.0.0.1:0"), handle).Addr)
	},
	"a rule from a port to a socket": func(s *site, handle func(net.Conn) error) string {
		return s.forwardByRule(testbed.FreeAddr(s.t), testbed.Serve(s.t, testbed.Listen(s.t, s.socket("db")), handle).Addr)
	},
	"a rule from a socket to a port": func(s *site, handle func(net.Conn) error) string {
		return s.forwardByRule(s.socket("front"), testbed.Serve(s.t, testbed.Listen(s.t, "127.0.0.1:0"), handle).Addr)
	},
}

func (s *site) forwardLocal(target string) string {
	local := testbed.FreeAddr(s.t)
	s.allow("dial: [%q]", spelt(target))
	s.ssh("-N", "-L", local+":"+target)
	return local
}

func (s *site) forwardRemote(remote, target string) string {
	s.allow("listen: [%q]", spelt(remote))
	s.ssh("-N", "-R", remote+":"+target)
	return remote
}

func (s *site) forwardByRule(bind, target string) string {
	s.apply(testbed.Rules("tunnel", "%s", rule(bind, target)))
	return bind
}

func TestForwardingCarriesDataIntactAndPassesOnAHalfClose(t *testing.T) {
	t.Parallel()
	replyAfterEOF := func(conn net.Conn) error {
		request, err := io.ReadAll(conn)
		if err == nil {
			_, err = conn.Write(request)
		}
		return err
	}
	request := make([]byte, 3<<20) // more than one SSH window
	rand.Read(request)

	for name, forward := range forwardings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stream := testbed.Dial(t, forward(startSite(t), replyAfterEOF))
			_, err := io.Copy(stream, bytes.NewReader(request))
			must(t, err)
			must(t, stream.CloseWrite())
			if reply := stream.WaitClosed(); reply != string(request) {
				t.Fatalf("the reply of %d bytes differs from the request of %d", len(reply), len(request))
			}
		})
	}
}

func TestClientCanStillSendAfterTheBackendHalfCloses(t *testing.T) {
	t.Parallel()
	for name, forward := range forwardings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			received := make(chan string, 1)
			stream := testbed.Dial(t, forward(startSite(t), func(conn net.Conn) error {
				fmt.Fprint(conn, "greeting")
				err := conn.(interface{ CloseWrite() error }).CloseWrite()
				text, _ := io.ReadAll(conn) // a cut shows as missing text
				received <- string(text)
				return err
			}))
			if got := stream.WaitClosed(); got != "greeting" {
				t.Fatalf("the client got %q", got)
			}
			fmt.Fprint(stream, "answer")
			must(t, stream.CloseWrite())
			testbed.Eventually(t, "the backend has read to the end", func() bool { return len(received) > 0 })
			if got := <-received; got != "answer" {
				t.Fatalf("the backend got %q", got)
			}
		})
	}
}

func TestDynamicForwardingReachesOnlyWhatIsGranted(t *testing.T) {
	t.Parallel()
	s, other, local := startSite(t), testbed.StartBackend(t), testbed.FreeAddr(t)
	s.ssh("-N", "-D", local)
	testbed.Dial(t, local).Close()
	socks, err := proxy.SOCKS5("tcp", local, nil, nil)
	must(t, err)

	if _, err := socks.Dial("tcp", other.Addr); err == nil || other.Accepted() > 0 {
		t.Fatal("SOCKS reached a backend that is not granted")
	}
	conn, err := socks.Dial("tcp", s.backend.Addr)
	must(t, err)
	testbed.NewStream(t, conn).AssertAlive()
}

func TestStdioForwardingEndsWithItsInput(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	cmd := s.SSH("alice", s.key, "-W", s.backend.Addr)
	cmd.Stdin = strings.NewReader("there and back")
	if got := testbed.MustRun(t, cmd); got != "there and back" {
		t.Fatalf("ssh -W printed %q", got)
	}
	if err := s.backend.Last().WaitEnded(); err != nil {
		t.Fatalf("the backend saw %v, want a clean end", err)
	}
}

func TestJumpReachesASecondGateway(t *testing.T) {
	t.Parallel()
	outer, inner := startSite(t), startSite(t)
	inner.apply(testbed.Authorized("alice-key", "alice", outer.key.Line))
	jump := func() *exec.Cmd {
		cmd := inner.SSH("alice", outer.key, "-J", "alice@"+outer.SSHAddr, "-W", inner.backend.Addr)
		cmd.Stdin = strings.NewReader("two hops")
		return cmd
	}

	assertMentions(t, testbed.Run(t, jump()).Stderr.String(), "prohibited", inner.SSHAddr)
	outer.allow("dial: [%q]", inner.SSHAddr)
	if got := testbed.MustRun(t, jump()); got != "two hops" {
		t.Fatalf("ssh -J printed %q", got)
	}
}

func TestNameIsReachedByAGrantOfTheNameOrOfItsAddress(t *testing.T) {
	t.Parallel()
	s, other := startSite(t), testbed.StartBackend(t)
	s.allow("dial: [localhost:%s]", testbed.Port(other.Addr))
	client := s.login()

	client.Open("localhost:" + testbed.Port(s.backend.Addr)).AssertAlive()
	client.Open("LocalHost:" + testbed.Port(other.Addr)).AssertAlive()
	client.AssertRefused(other.Addr)
}

func TestRefusalTellsStockSSHTheTargetAndTheReason(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	ungranted, denied, wildcard := testbed.StartBackend(t), testbed.StartBackend(t), testbed.StartBackend(t)
	down := testbed.FreeAddr(t)
	s.allow(`dial: [%q, %q, "*:%s"], deny: [%[1]q]`, denied.Addr, down, testbed.Port(wildcard.Addr))

	for target, reason := range map[string][]string{
		ungranted.Addr: {"administratively prohibited", "no grant"},
		denied.Addr:    {"administratively prohibited", "alice-more"},
		wildcard.Addr:  {"administratively prohibited", "loopback"},
		down:           {"connect failed", "refused"},
	} {
		ssh := s.ssh("-W", target)
		if ssh.Wait() == 0 {
			t.Errorf("ssh -W %s succeeded", target)
		}
		assertMentions(t, ssh.Stderr.String(), append(reason, target)...)
	}
	if n := ungranted.Accepted() + denied.Accepted() + wildcard.Accepted(); n > 0 {
		t.Errorf("the gateway dialled %d refused targets", n)
	}
}

func TestSocketOutsideTheSocketFolderIsOutOfReach(t *testing.T) {
	t.Parallel()
	s, elsewhere := startSite(t), testbed.SocketDir(t)
	outside := testbed.Serve(t, testbed.Listen(t, elsewhere+"/db"), testbed.Echo)
	s.allow("dial: [%q], listen: [%q]", spelt(outside.Addr), spelt(elsewhere+"/relay"))
	client := s.login()

	client.AssertRefused(outside.Addr)
	client.AssertRefused(s.socket("../.." + outside.Addr))
	assertCannotListen(t, client, elsewhere+"/relay")
	s.WaitLog("alice-more", "--socket-dir")
}

func TestAuditLogIsJSONThatNamesUserAndTarget(t *testing.T) {
	t.Parallel()
	s, other := startSite(t), testbed.StartBackend(t)
	client := s.login()
	client.Open(s.backend.Addr).AssertAlive()
	client.AssertRefused(other.Addr)

	s.Stdout.WaitFor(`"event":"login"`, `"alice"`, s.key.Fingerprint)
	s.Stdout.WaitFor(`"event":"open"`, `"alice"`, s.backend.Addr)
	s.Stdout.WaitFor(`"alice"`, other.Addr, "no grant")
	for _, line := range s.Stdout.Lines() {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
}
