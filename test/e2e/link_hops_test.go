package e2e

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// linkings are the ways to lead a connection over links between posterns. Each sets one up from near
// to a target that speaks first, and returns where to connect.
var linkings = map[string]func(t *testing.T, kind *linkKind, near *peer, target string) string{
	"an import": func(_ *testing.T, kind *linkKind, near *peer, target string) string {
		return near.imports(target, hopThatDials(kind, near, target))
	},
	"an export": func(t *testing.T, kind *linkKind, near *peer, target string) string {
		far, addr := kind.startPeer(), testbed.FreeAddr(t)
		far.admit("west", near.identity, "listen: [%q]", addr)
		near.setRules(exportRule(addr, target, far.hop("west")))
		return addr
	},
	"an import over a chain": func(_ *testing.T, kind *linkKind, near *peer, target string) string {
		far := kind.startPeer()
		far.admit("west", near.identity, "dial: [%q]", target)
		return near.imports(target, far.hop("west"), hopThatDials(kind, near, far.SSHAddr))
	},
	"an export over a chain": func(t *testing.T, kind *linkKind, near *peer, target string) string {
		far, addr := kind.startPeer(), testbed.FreeAddr(t)
		far.admit("west", near.identity, "listen: [%q]", addr)
		near.setRules(exportRule(addr, target, far.hop("west"), hopThatDials(kind, near, far.SSHAddr)))
		return addr
	},
	"a relay over a unix socket": func(_ *testing.T, kind *linkKind, near *peer, target string) string {
		relay, far := kind.startPeer(), kind.startPeer()
		socket := relay.socket("db")
		relay.admit("east", far.identity, "listen: [%q]", spelt(socket))
		relay.admit("west", near.identity, "dial: [%q]", spelt(socket))
		far.setRules(exportRule(socket, target, relay.hop("east")))
		relay.Stdout.WaitFor(`"event":"listen"`, socket)
		return near.imports(socket, relay.hop("west"))
	},
	"a link through http and then socks5": func(t *testing.T, kind *linkKind, near *peer, target string) string {
		first := testbed.Proxy{Scheme: "http", User: "first", Password: rand.Text()}.Start(t)
		return near.imports(target, hopThatDials(kind, near, target), greetingProxy(t, "socks5"), first.String())
	},
	"an export over a WebSocket": func(t *testing.T, kind *linkKind, near *peer, target string) string {
		far, addr := kind.startPeer(withWebPort...), testbed.FreeAddr(t)
		far.admit("west", near.identity, "listen: [%q]", addr)
		near.setRules(exportRule(addr, target, far.webHops(far.WebAddr())...))
		return addr
	},
	"an import over a WebSocket beyond a link": func(_ *testing.T, kind *linkKind, near *peer, target string) string {
		far := kind.startPeer(withWebPort...)
		far.admit("west", near.identity, "dial: [%q]", target)
		return near.imports(target, append(far.webHops(far.WebAddr()), hopThatDials(kind, near, far.WebAddr()))...)
	},
	"an http hop beyond a link": func(t *testing.T, kind *linkKind, near *peer, target string) string {
		proxy := testbed.Proxy{Scheme: "http", User: "west", Password: rand.Text(), AwaitGreeting: true}.Start(t)
		return near.imports(target, proxy.String(), hopThatDials(kind, near, proxy.Host))
	},
	"a relay to stock ssh -R": func(_ *testing.T, kind *linkKind, near *peer, target string) string {
		relay := kind.startPeer()
		socket := relay.forwardRemote(relay.socket("db"), target)
		relay.Stdout.WaitFor(`"event":"listen"`, socket)
		relay.admit("west", near.identity, "dial: [%q]", spelt(socket))
		return near.imports(socket, relay.hop("west"))
	},
	"a relay from stock ssh -L": func(_ *testing.T, kind *linkKind, near *peer, target string) string {
		relay := kind.startPeer()
		socket := relay.socket("db")
		relay.admit("west", near.identity, "listen: [%q]", spelt(socket))
		near.setRules(exportRule(socket, target, relay.hop("west")))
		relay.Stdout.WaitFor(`"event":"listen"`, socket)
		return relay.forwardLocal(socket)
	},
}

// foreignHops are the same for hops of which none is a postern.
var foreignHops = map[string]func(t *testing.T, near *peer, target string) string{
	"a socks5 hop": func(t *testing.T, near *peer, target string) string {
		return near.imports(target, greetingProxy(t, "socks5"))
	},
	"an http hop": func(t *testing.T, near *peer, target string) string {
		return near.imports(target, greetingProxy(t, "http"))
	},
	"stock ssh -D as a socks5 hop": func(t *testing.T, near *peer, target string) string {
		socks := testbed.FreeAddr(t)
		near.allow("dial: [%q]", target)
		near.ssh("-N", "-D", socks)
		testbed.Dial(t, socks).Close()
		return near.imports(target, "socks5://"+socks)
	},
	"an import through stock sshd": func(t *testing.T, near *peer, target string) string {
		return near.imports(target, sshdHop(t, near))
	},
	"an export through stock sshd": func(t *testing.T, near *peer, target string) string {
		addr := testbed.FreeAddr(t)
		near.setRules(exportRule(addr, target, sshdHop(t, near)))
		return addr
	},
}

// hopThatDials starts a gateway that lets near dial target and nothing else.
func hopThatDials(kind *linkKind, near *peer, target string) string {
	far := kind.startPeer()
	far.admit("west", near.identity, "dial: [%q]", target)
	return far.hop("west")
}

// greetingProxy has a password that needs escaping.
func greetingProxy(t *testing.T, scheme string) string {
	return testbed.Proxy{Scheme: scheme, User: "west", Password: "p@ss:/|+ word", AwaitGreeting: true}.Start(t).String()
}

func sshdHop(t *testing.T, near *peer) string {
	hostKey := testbed.NewKey(t)
	sshd := testbed.StartSSHD(t, near.identity, hostKey)
	return sshHop(sshd.User, sshd.Addr, hostKey)
}

func TestHopsCarryAGreetingDataAndAHalfClose(t *testing.T) {
	t.Parallel()
	const greeting = "220 the server speaks first\r\n"
	greetAndReplyAfterEOF := func(conn net.Conn) error {
		if _, err := io.WriteString(conn, greeting); err != nil {
			return err
		}
		request, err := io.ReadAll(conn)
		if err == nil {
			_, err = conn.Write(request)
		}
		return err
	}
	request := make([]byte, 3<<20) // more than one SSH window
	rand.Read(request)

	check := func(t *testing.T, lead func(target string) string) {
		target := testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), greetAndReplyAfterEOF)
		stream := testbed.Dial(t, lead(target.Addr))
		must(t, stream.SetDeadline(time.Now().Add(testbed.Patience)))

		heard := make([]byte, len(greeting))
		if _, err := io.ReadFull(stream, heard); err != nil || string(heard) != greeting {
			t.Fatalf("the greeting came as %q, %v", heard, err)
		}
		_, err := stream.Write(request)
		must(t, err)
		must(t, stream.CloseWrite())
		reply, err := io.ReadAll(stream)
		if err != nil || !bytes.Equal(reply, request) {
			t.Fatalf("got %d bytes and %v, want the %d that were sent and a clean end", len(reply), err, len(request))
		}
	}
	for name, link := range linkings {
		t.Run(name, func(t *testing.T) {
			onBothKinds(t, func(t *testing.T, kind *linkKind) {
				check(t, func(target string) string { return link(t, kind, kind.startPeer(), target) })
			})
		})
	}
	for name, link := range foreignHops {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, func(target string) string { return link(t, startPeer(t), target) })
		})
	}
}

func TestEveryHopOfAChainEnforcesItsOwnGrants(t *testing.T) {
	onBothKinds(t, func(t *testing.T, kind *linkKind) {
		near, far := kind.startPair()
		middle := kind.startPeer()
		middle.admit("west", near.identity, "dial: [%q]", far.SSHAddr)
		addr := near.imports(far.backend.Addr, far.hop("west"), middle.hop("west"))
		stream := echoing(t, addr)

		middle.dir.Delete("west-grant")
		assertReset(t, stream)
		near.WaitLog(middle.SSHAddr, "refused to dial", far.SSHAddr)

		middle.admit("west", near.identity, "dial: [%q]", far.SSHAddr)
		stream = waitEchoing(t, addr)
		far.dir.Delete("west-grant")
		assertReset(t, stream)
	})
}

func TestRulesWithTheSamePeerShareOneLink(t *testing.T) {
	onBothKinds(t, func(t *testing.T, kind *linkKind) {
		near, far := kind.startPeer(), kind.startPeer()
		first, second, exported := testbed.FreeAddr(t), testbed.FreeAddr(t), testbed.FreeAddr(t)
		far.admit("west", near.identity, "dial: [%q], listen: [%q]", far.backend.Addr, exported)
		near.setRules(importRule(first, far.backend.Addr, far.hop("west")), exportRule(exported, near.backend.Addr, far.hop("west")))
		near.apply(testbed.Rules("other", "%s", importRule(second, far.backend.Addr, far.hop("west"))))
		for range 3 {
			echoing(t, first)
			echoing(t, exported)
		}
		survivor := echoing(t, second)

		near.dir.Delete("tunnel")
		waitReleased(t, first)
		waitReleased(t, exported)
		survivor.AssertAlive()
		far.assertLogins("west", 1)

		near.dir.Delete("other")
		far.Stdout.WaitFor(`"event":"logout"`, `"user":"west"`)
	})
}

func TestRulesWithDifferentUsersNeverShareALink(t *testing.T) {
	t.Parallel()
	near, far := startPair(t)
	far.admit("guest", near.identity, "")
	granted, refused := testbed.FreeAddr(t), testbed.FreeAddr(t)
	near.setRules(importRule(granted, far.backend.Addr, far.hop("west")), importRule(refused, far.backend.Addr, far.hop("guest")))

	echoing(t, granted)
	assertLeadsNowhere(t, refused)
	far.assertLogins("guest", 1)
}
