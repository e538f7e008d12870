package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// A linkKind starts gateways that keep to one kind of link.
type linkKind struct {
	t     *testing.T
	fast  bool
	peers []*peer
}

// onBothKinds runs a test over fast links and over plain SSH, and checks that it got those.
func onBothKinds(t *testing.T, test func(*testing.T, *linkKind)) {
	t.Helper()
	t.Parallel()
	for name, fast := range map[string]bool{"fast": true, "plain": false} {
		t.Run(name, func(t *testing.T) { onKind(t, fast, test) })
	}
}

func onFastLink(t *testing.T, test func(*testing.T, *linkKind)) { onKind(t, true, test) }

func onKind(t *testing.T, fast bool, test func(*testing.T, *linkKind)) {
	t.Parallel()
	kind := &linkKind{t: t, fast: fast}
	test(t, kind)
	assertLinks(t, fast, kind.peers...)
}

// assertLinks fails the test unless the peers have made links, and all of one kind.
func assertLinks(t *testing.T, fast bool, peers ...*peer) {
	t.Helper()
	var links []string
	testbed.Eventually(t, "a link is up", func() bool {
		for _, p := range peers {
			links = append(links, p.Stderr.Lines("the link is up")...)
		}
		return len(links) > 0
	})
	for _, line := range links {
		assertMentions(t, strings.ReplaceAll(line, " ", ""), fmt.Sprintf(`"fast":%t`, fast))
	}
}

func (k *linkKind) startPeer(args ...string) *peer {
	k.t.Helper()
	p := startPeer(k.t, append(args, fmt.Sprintf("--fast-links=%t", k.fast))...)
	k.peers = append(k.peers, p)
	return p
}

func (k *linkKind) startPair() (near, far *peer) {
	k.t.Helper()
	near, far = k.startPeer(), k.startPeer()
	far.admit("west", near.identity, "dial: [%q]", far.backend.Addr)
	return near, far
}

func TestLinkIsFastByDefaultAndPlainSSHIfEitherEndSaysSo(t *testing.T) {
	t.Parallel()
	off := []string{"--fast-links=false"}
	for name, c := range map[string]struct {
		near, far []string
		fast      bool
	}{
		"neither":     {nil, nil, true},
		"the dialler": {off, nil, false},
		"the dialled": {nil, off, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			near, far := startPeer(t, c.near...), startPeer(t, c.far...)
			far.admit("west", near.identity, "dial: [%q]", far.backend.Addr)
			echoing(t, near.imports(far.backend.Addr, far.hop("west")))
			assertLinks(t, c.fast, near)
		})
	}
}
