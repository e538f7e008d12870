package e2e

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// twoWayLink is an import and an export over one link, on a network that the test can break.
type twoWayLink struct {
	near, far          *peer
	network            *testbed.Relay
	imported, exported string
}

func startTwoWayLink(t *testing.T, kind *linkKind) twoWayLink {
	t.Helper()
	l := twoWayLink{
		near: kind.startPeer("--drain-timeout", "1s"), far: kind.startPeer(), imported: testbed.FreeAddr(t), exported: testbed.FreeAddr(t),
	}
	l.grant()
	var hop string
	hop, l.network = l.far.hopOverRelay("west")
	l.near.setRules(importRule(l.imported, l.far.backend.Addr, hop), exportRule(l.exported, l.near.backend.Addr, hop))
	return l
}

func (l twoWayLink) grant() {
	l.far.admit("west", l.near.identity, "dial: [%q], listen: [%q]", l.far.backend.Addr, l.exported)
}

// assertResetsAllEnds opens a stream in each direction, and checks that after the event no end sees a normal end of stream.
func (l twoWayLink) assertResetsAllEnds(t *testing.T, event func()) {
	t.Helper()
	clients := []*testbed.Stream{echoing(t, l.imported), echoing(t, l.exported)}
	servers := []*testbed.BackendConn{l.far.backend.Last(), l.near.backend.Last()}
	event()
	for _, client := range clients {
		assertReset(t, client)
	}
	for _, server := range servers {
		if err := server.WaitEnded(); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("a backend saw %v, want a reset", err)
		}
	}
}

func TestLostLinkResetsItsStreamsAndComesBack(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testbed.Relay){
		"closed": (*testbed.Relay).Cut,
		"silent": (*testbed.Relay).BlackHole,
	} {
		t.Run(name, func(t *testing.T) {
			onBothKinds(t, func(t *testing.T, kind *linkKind) {
				l := startTwoWayLink(t, kind)
				l.assertResetsAllEnds(t, func() {
					lose(l.network)
					l.network.Restore()
				})
				waitEchoing(t, l.imported)
				waitEchoing(t, l.exported)
				l.far.assertLogins("west", 2)
			})
		})
	}
}

func TestStreamsThatTheFarSideCutsAreResetAndTheRulesComeBackWithTheirGrant(t *testing.T) {
	t.Parallel()
	for name, revoked := range map[string]struct {
		configMap string
		logins    int
	}{
		"the grant": {"west-grant", 1},
		"the key":   {"west-key", 2},
	} {
		t.Run(name, func(t *testing.T) {
			onBothKinds(t, func(t *testing.T, kind *linkKind) {
				l := startTwoWayLink(t, kind)
				l.assertResetsAllEnds(t, func() { l.far.dir.Delete(revoked.configMap) })
				waitReleased(t, l.exported)

				l.grant()
				waitEchoing(t, l.imported)
				waitEchoing(t, l.exported)
				l.far.assertLogins("west", revoked.logins)
			})
		})
	}
}

func TestATargetsLastBytesAndItsResetReachTheClientOverALink(t *testing.T) {
	onBothKinds(t, func(t *testing.T, kind *linkKind) {
		near := kind.startPeer()
		crashing := testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(conn net.Conn) error {
			if _, err := conn.Read(make([]byte, 1)); err != nil {
				return err
			}
			_, err := io.WriteString(conn, "last words")
			return errors.Join(err, conn.(*net.TCPConn).SetLinger(0))
		})
		stream := testbed.Dial(t, near.imports(crashing.Addr, hopThatDials(kind, near, crashing.Addr)))
		_, err := io.WriteString(stream, "?")
		must(t, err)
		_, err = io.ReadFull(stream, make([]byte, len("last words")))
		must(t, err)
		assertReset(t, stream)
	})
}

func TestASilentPeerTimesOutAndIsRetried(t *testing.T) {
	t.Parallel()
	near, far := startPair(t)
	hop, network := far.hopOverRelay("west")
	network.BlackHole()
	addr := near.imports(far.backend.Addr, hop)
	testbed.Eventually(t, "the gateway has connected", func() bool { return network.Accepted() > 0 })

	network.Restore()
	near.WaitLog(network.Addr, "no SSH handshake within")
	waitEchoing(t, addr)
}

func TestAStuckLinkDelaysNeitherRemovalNorShutdown(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*peer){
		"removal":  func(near *peer) { near.setRules() },
		"shutdown": func(near *peer) { near.Signal(syscall.SIGTERM) },
	} {
		t.Run(name, func(t *testing.T) {
			onBothKinds(t, func(t *testing.T, kind *linkKind) {
				l := startTwoWayLink(t, kind)
				stream := echoing(t, l.imported)
				echoing(t, l.exported)
				l.network.BlackHole()
				testbed.Dial(t, l.imported) // its open gets no answer

				end(l.near)
				assertReset(t, stream)
				waitReleased(t, l.imported)
				if name == "removal" {
					l.near.Signal(syscall.SIGTERM)
				}
				l.near.assertExitsCleanly()
				if l.near.Stderr.Contains("the link was lost") {
					t.Error("the gateway waited for its keepalive to give up on the link")
				}
			})
		})
	}
}

func TestPeersNameIsResolvedAgainAtEachReconnect(t *testing.T) {
	t.Parallel()
	needLoopbackRange(t)
	far, identity := startPeer(t), testbed.NewKey(t)
	far.admit("west", identity, "dial: [%q]", far.backend.Addr)
	port, addr := testbed.Port(testbed.FreeAddr(t)), testbed.FreeAddr(t)
	before := testbed.RelayFrom(t, testbed.Listen(t, "127.0.0.2:"+port), far.SSHAddr)
	after := testbed.RelayFrom(t, testbed.Listen(t, "127.0.0.3:"+port), far.SSHAddr)
	hosts := testbed.TempFile(t, "hosts", "127.0.0.2 east.test\n")
	dir := testbed.NewDir(t, testbed.Rules("tunnel", "%s",
		importRule(addr, far.backend.Addr, sshHop("west", "east.test:"+port, far.identity))))
	testbed.Start(t, resolvingBy(t, hosts, testbed.GatewayCommand(t, "--dir", dir.Path, "--identity", identity.Path)))
	echoing(t, addr)

	must(t, os.WriteFile(hosts, []byte("127.0.0.3 east.test\n"), 0o600)) // in place, as it is mounted
	before.Cut()
	waitEchoing(t, addr)
	if after.Accepted() == 0 {
		t.Error("the link did not move to the new address")
	}
}

// resolvingBy puts cmd into a mount namespace in which names resolve by the hosts file alone.
func resolvingBy(t *testing.T, hosts string, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	const script = `mount --bind "$1" /etc/hosts && mount --bind "$2" /etc/nsswitch.conf && shift 2 && exec "$@"`
	unshare, nsswitch := testbed.Program(t, "unshare"), testbed.TempFile(t, "nsswitch.conf", "hosts: files\n")
	prefix := []string{unshare, "--map-root-user", "--mount", "sh", "-c", script, "sh", hosts, nsswitch}
	if probe := testbed.Run(t, testbed.Command(unshare, append(prefix[1:], "true")...)); probe.Wait() != 0 {
		testbed.Skip(t, "cannot make a mount namespace: %s", probe.Stderr)
	}
	cmd.Path, cmd.Args = unshare, append(prefix, cmd.Args...)
	return cmd
}

func TestRelayOverAUnixSocketResetsOneSideWhenTheOthersLinkIsLost(t *testing.T) {
	onBothKinds(t, func(t *testing.T, kind *linkKind) {
		near, relay, far := kind.startPeer(), kind.startPeer(), kind.startPeer()
		socket := relay.socket("db")
		relay.admit("east", far.identity, "listen: [%q]", spelt(socket))
		relay.admit("west", near.identity, "dial: [%q]", spelt(socket))
		nearHop, nearNetwork := relay.hopOverRelay("west")
		farHop, farNetwork := relay.hopOverRelay("east")
		far.setRules(exportRule(socket, far.backend.Addr, farHop))
		addr := near.imports(socket, nearHop)

		client := waitEchoing(t, addr)
		farNetwork.Cut()
		assertReset(t, client)

		farNetwork.Restore()
		waitEchoing(t, addr)
		nearNetwork.Cut()
		if err := far.backend.Last().WaitEnded(); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the backend saw %v, want a reset", err)
		}
	})
}

func TestChainMakesNoFurtherLinksThroughAHopThatIsDraining(t *testing.T) {
	onBothKinds(t, func(t *testing.T, kind *linkKind) {
		near, far := kind.startPair()
		middle := kind.startPeer("--shutdown-delay", "1m")
		middle.admit("west", near.identity, "dial: [%q]", far.SSHAddr)
		hop, network := middle.hopOverRelay("west")
		addr := near.imports(far.backend.Addr, far.hop("west"), hop)
		echoing(t, addr)

		middle.Signal(syscall.SIGTERM)
		near.WaitLog("cannot link", "connection refused")
		before := network.Accepted()
		testbed.Eventually(t, "the gateway has tried the hop a few more times", func() bool { return network.Accepted() > before+3 })
		echoing(t, addr)
		far.assertLogins("west", 1)
	})
}
