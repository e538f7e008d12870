package e2e

import (
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/test/testbed"
)

func TestReverseForwardingNeedsAListenGrant(t *testing.T) {
	t.Parallel()
	s, addr := startSite(t), testbed.FreeAddr(t)
	s.allow("dial: [%q]", addr)

	client := s.ssh("-N", "-R", addr+":"+s.backend.Addr)
	if client.Wait() == 0 {
		t.Error("ssh -R succeeded")
	}
	assertMentions(t, client.Stderr.String(), "remote port forwarding failed")
}

func TestRefusedListenTellsAnOpenSessionTheTargetAndTheReason(t *testing.T) {
	t.Parallel()
	s, addr := startSite(t), testbed.FreeAddr(t)
	// SSH's refusal of a listen request cannot carry a message.
	client := s.ssh("-o", "ExitOnForwardFailure=no", "-R", addr+":"+s.backend.Addr)
	testbed.Eventually(t, "ssh shows the refusal", func() bool {
		return client.Stdout.Contains(addr, "no grant") || client.Stderr.Contains(addr, "no grant")
	})
}

func TestGrantForOneInterfaceDoesNotCoverAll(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	assertCannotListen(t, s.login(), "0.0.0.0:"+testbed.Port(s.grantedAddr()))
}

func TestGatewayBindsTheInterfaceThatTheClientAskedFor(t *testing.T) {
	t.Parallel()
	s, addr := startSite(t), testbed.FreeAddr(t)
	s.allow(`listen: [":%s"]`, testbed.Port(addr))
	s.ssh("-N", "-R", addr+":"+s.backend.Addr)

	echoing(t, addr)
	if testbed.Listening("[::1]:" + testbed.Port(addr)) {
		t.Fatal("the gateway listens on more than " + addr)
	}
}

func TestForwardedOpenEchoesTheBindHostVerbatim(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	addr := s.grantedAddr()
	type bind struct {
		Host string
		Port uint32
	}
	port, err := strconv.Atoi(testbed.Port(addr))
	must(t, err)
	asked := bind{"LocalHost", uint32(port)}
	client := s.login()
	opens := client.HandleChannelOpen("forwarded-tcpip")
	if ok, _, err := client.SendRequest("tcpip-forward", true, ssh.Marshal(asked)); !ok {
		t.Fatalf("the listen request was refused (%v)", err)
	}

	visitor := testbed.Dial(t, addr)
	testbed.Eventually(t, "the gateway opens a channel", func() bool { return len(opens) > 0 })
	var open struct {
		Host       string
		Port       uint32
		OriginHost string
		OriginPort uint32
	}
	must(t, ssh.Unmarshal((<-opens).ExtraData(), &open))
	if got := (bind{open.Host, open.Port}); got != asked {
		t.Errorf("the open names %v, want %v", got, asked)
	}
	if got := net.JoinHostPort(open.OriginHost, strconv.Itoa(int(open.OriginPort))); got != visitor.LocalAddr().String() {
		t.Errorf("the open comes from %s, want %s", got, visitor.LocalAddr())
	}
}

func TestPortZeroGetsAGrantedPortThatStockSSHCanUseAndCancel(t *testing.T) {
	t.Parallel()
	s, busy, free := startSite(t), testbed.StartBackend(t), testbed.FreeAddr(t)
	s.allow("listen: [%q, %q]", busy.Addr, free)
	control, forward := testbed.SocketDir(t)+"/control", "127.0.0.1:0:"+s.backend.Addr
	master := s.ssh("-N", "-M", "-S", control)
	testbed.Dial(t, control).Close()

	port := testbed.MustRun(t, s.SSH("alice", s.key, "-S", control, "-O", "forward", "-R", forward))
	if strings.TrimSpace(port) != testbed.Port(free) {
		t.Fatalf("got port %s, want the only granted one that is free, %s", port, free)
	}
	echoing(t, free)

	testbed.MustRun(t, s.SSH("alice", s.key, "-S", control, "-O", "cancel", "-R", forward))
	waitReleased(t, free)
	if !master.Running() {
		t.Fatal("cancelling ended the login")
	}
}

func TestSocketOfAClientThatLeftIsRemovedAndCanBeTakenAgain(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	socket := s.socket("relay")
	s.allow("listen: [%q]", spelt(socket))
	for range 2 {
		client := s.ssh("-N", "-R", socket+":"+s.backend.Addr)
		echoing(t, socket)
		client.Kill()
		testbed.Eventually(t, "the socket is removed", func() bool {
			_, err := os.Lstat(socket)
			return os.IsNotExist(err)
		})
	}
}

func TestSocketLeftByAKilledGatewayCanBeTakenAgain(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	socket := s.forwardRemote(s.socket("relay"), s.backend.Addr)
	echoing(t, socket)

	s.Restart()
	echoing(t, s.forwardRemote(socket, s.backend.Addr))
}

func TestListeningNeverReplacesAFileOrALiveSocket(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	file, live := s.socket("file"), testbed.Serve(t, testbed.Listen(t, s.socket("live")), testbed.Echo)
	must(t, os.WriteFile(file, []byte("precious"), 0o600))
	s.allow("listen: [%q, %q]", spelt(file), spelt(live.Addr))
	client := s.login()

	assertCannotListen(t, client, file)
	assertCannotListen(t, client, live.Addr)
	assertMentions(t, testbed.ReadFile(t, file), "precious")
	echoing(t, live.Addr)
}

func TestPortHeldByOneUserIsRefusedToAnother(t *testing.T) {
	t.Parallel()
	s, bob := startSite(t), testbed.NewKey(t)
	addr := s.forwardRemote(testbed.FreeAddr(t), s.backend.Addr)
	s.apply(testbed.Authorized("bob-key", "bob", bob.Line), testbed.Allows("bob-port", "bob: {listen: [%q]}", addr))
	echoing(t, addr)

	assertCannotListen(t, s.Login("bob", bob), addr)
	echoing(t, addr)
}

func TestPortOfAVanishedClientIsFreedWithinTwentySeconds(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	addr := s.grantedAddr()
	s.holdThenVanish(addr)

	testbed.Within(t, 20*time.Second, "the port can be bound", func() bool {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", addr)
		return err == nil && listener.Close() == nil
	})
}

func TestPortOfAVanishedClientServesAtOnceForTheSameUser(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	addr := s.grantedAddr()
	s.holdThenVanish(addr)
	// By 15 s the silent login would be dropped, which would prove nothing.
	deadline := time.Now().Add(12 * time.Second)

	listener, err := s.login().Listen("tcp", addr)
	must(t, err)
	testbed.Serve(t, listener, testbed.Echo)
	for range 4 {
		stream := testbed.Dial(t, addr)
		must(t, stream.SetDeadline(deadline))
		stream.AssertAlive()
	}
}

// holdThenVanish has alice listen on addr from a client that then goes silent, with no FIN.
func (s *site) holdThenVanish(addr string) {
	network := testbed.StartRelay(s.t, s.SSHAddr)
	testbed.Start(s.t, s.Via(network.Addr).SSH("alice", s.key, "-N", "-R", addr+":"+s.backend.Addr))
	echoing(s.t, addr)
	network.BlackHole()
}

func TestPortHeldFromTwoLoginsOutlivesEither(t *testing.T) {
	t.Parallel()
	for leaver, name := range []string{"the first leaves", "the second leaves"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startSite(t)
			addr, holders := s.grantedAddr(), []*testbed.Client{s.login(), s.login()}
			for _, holder := range holders {
				listener, err := holder.Listen("tcp", addr)
				must(t, err)
				testbed.Serve(t, listener, testbed.Echo)
			}

			holders[leaver].Close()
			for range 4 {
				echoing(t, addr)
			}
			holders[1-leaver].Close()
			waitReleased(t, addr)
		})
	}
}

func TestRevokingAListenGrantClosesItsListenerAndStreamsButNotTheLogin(t *testing.T) {
	t.Parallel()
	for name, pick := range map[string]func(*site) string{
		"port":   func(s *site) string { return testbed.FreeAddr(s.t) },
		"socket": func(s *site) string { return s.socket("relay") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startSite(t)
			revoked, kept := pick(s), testbed.FreeAddr(t)
			s.allow("listen: [%q, %q]", spelt(revoked), kept)
			s.ssh("-N", "-R", revoked+":"+s.backend.Addr, "-R", kept+":"+s.backend.Addr)
			bystander, loser := echoing(t, kept), echoing(t, revoked)
			farEnd := s.backend.Last()

			s.allow("listen: [%q]", kept)
			loser.WaitClosed()
			_ = farEnd.WaitEnded() // how it ends is up to ssh
			waitReleased(t, revoked)
			assertCannotListen(t, s.login(), revoked)
			bystander.AssertAlive()
			echoing(t, kept)
		})
	}
}

func TestRemovingAKeyEndsItsLoginsAndListenersButNotThoseOfTheUsersOtherKey(t *testing.T) {
	t.Parallel()
	s, spare := startSite(t), testbed.NewKey(t)
	s.apply(testbed.Authorized("alice-spare", "alice", spare.Line))
	addr := s.grantedAddr()
	listening, idle := s.ssh("-N", "-R", addr+":"+s.backend.Addr), s.login()
	loser, bystander := echoing(t, addr), s.Login("alice", spare).Open(s.backend.Addr)

	s.dir.Delete("alice-key")
	listening.Wait()
	idle.WaitEnded()
	loser.WaitClosed()
	waitReleased(t, addr)
	s.AssertNoLogin("alice", s.key)
	bystander.AssertAlive()
}
