package e2e

import (
	"net/url"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestEditedPinsTouchNothingWhileOneMatchesAndEndTheStreamsOnceNoneDoes(t *testing.T) {
	onBothKinds(t, func(t *testing.T, kind *linkKind) {
		near, far, next := kind.startPeer(), kind.startPeer(), testbed.NewKey(t)
		imported, exported := testbed.FreeAddr(t), testbed.FreeAddr(t)
		far.admit("west", near.identity, "dial: [%q], listen: [%q]", far.backend.Addr, exported)
		pin := func(keys ...testbed.Key) {
			hop := sshHop("west", far.SSHAddr, keys...)
			near.setRules(importRule(imported, far.backend.Addr, hop), exportRule(exported, near.backend.Addr, hop))
		}
		pin(far.identity)
		streams := []*testbed.Stream{echoing(t, imported), echoing(t, exported)}

		for _, keys := range [][]testbed.Key{{next, far.identity}, {far.identity}} {
			pin(keys...)
			for _, stream := range streams {
				stream.AssertAlive()
			}
			echoing(t, imported)
			echoing(t, exported)
		}
		far.assertLogins("west", 1)
		if listens := far.audited("listen", "west"); listens != 1 {
			t.Errorf("the export was set up %d times, want once", listens)
		}

		pin(next)
		for _, stream := range streams {
			assertReset(t, stream)
		}
		near.WaitLog("host key mismatch")
		waitReleased(t, exported)
		far.assertLogins("west", 1)
	})
}

func TestRuleKeepsItsStreamsWhenItsPinsBecomeThoseOfARuleOnAnotherLink(t *testing.T) {
	t.Parallel()
	near, far, next := startPeer(t), startPeer(t), testbed.NewKey(t)
	first, imported, exported := testbed.FreeAddr(t), testbed.FreeAddr(t), testbed.FreeAddr(t)
	old, both := far.hop("west"), sshHop("west", far.SSHAddr, far.identity, next)
	pin := func(hop string) {
		near.setRules(importRule(first, far.backend.Addr, both), importRule(imported, far.backend.Addr, hop),
			exportRule(exported, near.backend.Addr, hop))
	}
	pin(old) // before the peer lets it in, so that neither set of pins finds a link to share
	far.admit("west", near.identity, "dial: [%q], listen: [%q]", far.backend.Addr, exported)
	waitEchoing(t, first)
	streams := []*testbed.Stream{waitEchoing(t, imported), waitEchoing(t, exported)}

	pin(both)
	far.assertLogins("west", 2)
	for _, stream := range streams {
		stream.AssertAlive()
	}
	echoing(t, exported)
	if listens := far.audited("listen", "west"); listens != 1 {
		t.Errorf("the export was set up %d times, want once", listens)
	}
}

func TestPinOnAnyTypeOfSSHDsHostKeysMatches(t *testing.T) {
	t.Parallel()
	near := startPeer(t)
	hostKeys := []testbed.Key{testbed.NewKey(t), testbed.Keygen(t, "-t", "ecdsa"), testbed.Keygen(t, "-t", "rsa", "-b", "2048")}
	sshd := testbed.StartSSHD(t, near.identity, hostKeys...)
	for _, key := range hostKeys {
		echoing(t, near.imports(near.backend.Addr, sshHop(sshd.User, sshd.Addr, key)))
		near.WaitLog("the link is up", key.Fingerprint)
	}

	near.imports(near.backend.Addr, sshHop(sshd.User, sshd.Addr, testbed.NewKey(t)))
	near.WaitLog("host key mismatch", hostKeys[0].Fingerprint, hostKeys[1].Fingerprint, hostKeys[2].Fingerprint)
}

func TestPinWithAPlusMayBeEscapedOrNot(t *testing.T) {
	t.Parallel()
	hostKey := testbed.NewKey(t)
	for !strings.Contains(hostKey.Fingerprint, "+") {
		hostKey = testbed.NewKey(t)
	}
	near, far := startPeer(t), &peer{startSite(t, "--identity", hostKey.Path), hostKey}
	far.admit("west", near.identity, "dial: [%q]", far.backend.Addr)
	for _, pin := range []string{hostKey.Fingerprint, url.QueryEscape(hostKey.Fingerprint)} {
		echoing(t, near.imports(far.backend.Addr, "ssh://west@"+far.SSHAddr+"?host_key="+pin))
	}
}

func TestHopWithNoPinIsInvalidUnlessAnyHostKeyIsAccepted(t *testing.T) {
	t.Parallel()
	near, far := startPair(t)
	addr := testbed.FreeAddr(t)
	unpinned := testbed.Rules("unpinned", "%s", importRule(addr, far.backend.Addr, "ssh://west@"+far.SSHAddr))
	near.apply(unpinned)
	near.WaitLog("unpinned: tunnel", "proxy[1]", "not pinned", "host_key=")
	near.setRules()
	assertLeadsNowhere(t, addr)
	far.assertLogins("west", 0)

	reckless := startSite(t, "--identity", near.identity.Path, "--insecure-accept-any-host-key")
	reckless.apply(unpinned)
	echoing(t, addr)

	reckless.apply(testbed.Rules("mispinned", "%s",
		importRule(testbed.FreeAddr(t), far.backend.Addr, sshHop("west", far.SSHAddr, testbed.NewKey(t)))))
	reckless.WaitLog("host key mismatch")
}
