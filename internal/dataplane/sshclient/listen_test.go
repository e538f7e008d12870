package sshclient

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/semaphore"

	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// slowPeer answers a listen request when the test says so. Like x/crypto/ssh, it handles
// one at a time, and the others queue.
type slowPeer struct {
	ssh.Conn
	version string
	turn    chan struct{}
	asked   chan uint32
	answers chan bool
}

func (p slowPeer) ServerVersion() []byte { return []byte(p.version) }

func (p slowPeer) SendRequest(_ string, wantReply bool, payload []byte) (bool, []byte, error) {
	if !wantReply {
		return false, nil, nil
	}
	p.turn <- struct{}{}
	defer func() { <-p.turn }()
	var bind sshwire.BindTCP
	err := ssh.Unmarshal(payload, &bind)
	p.asked <- bind.Port
	return <-p.answers, nil, err
}

func linkTo(t *testing.T, version string) (*Link, slowPeer) {
	peer := slowPeer{version: version, turn: make(chan struct{}, 1), asked: make(chan uint32, 100), answers: make(chan bool)}
	link := &Link{
		route: rule.Route{{Scheme: rule.SSH}}, conn: peer, alive: t.Context(),
		askTurn: semaphore.NewWeighted(1), retryTurn: semaphore.NewWeighted(1), listeners: map[address.Address]*listener{},
	}
	return link, peer
}

func TestListenWaitsNeitherForRemovedRulesNorForAllThatAreRetrying(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link, peer := linkTo(t, "SSH-2.0-postern")
		var wg sync.WaitGroup
		defer wg.Wait()
		listen := func(ctx context.Context, port uint16, retry bool) {
			wg.Go(func() { _ = link.Listen(ctx, address.Address{Port: port}, retry, func() {}, nil) })
			synctest.Wait()
		}
		for _, port := range []uint16{1, 2, 3} {
			listen(t.Context(), port, true)
		}
		removed, remove := context.WithCancel(t.Context())
		listen(removed, 4, false)
		listen(t.Context(), 5, false)
		remove()

		var order []uint32
		for synctest.Wait(); len(peer.asked) > 0; synctest.Wait() {
			order = append(order, <-peer.asked)
			peer.answers <- false
		}
		if fmt.Sprint(order) != "[1 5 2 3]" {
			t.Errorf("the peer was asked in the order %v", order)
		}
	})
}

func TestAConnectionIsMatchedByPortAloneOnlyIfThatIsUnambiguous(t *testing.T) {
	for _, c := range []struct {
		version string
		hosts   []string
		found   bool
	}{
		{"SSH-2.0-other", []string{"192.0.2.1"}, true},
		{"SSH-2.0-other", []string{"192.0.2.1", "192.0.2.2"}, false},
		{"SSH-2.0-other", []string{"192.0.2.1", "192.0.2.9"}, true},
		{"SSH-2.0-postern", []string{"192.0.2.1"}, false},
	} {
		link, _ := linkTo(t, c.version)
		for _, host := range c.hosts {
			link.listeners[address.Address{Host: host, Port: 80}] = &listener{}
		}
		if found := link.listenerFor(address.Address{Host: "192.0.2.9", Port: 80}) != nil; found != c.found {
			t.Errorf("%s with listeners on %v: found = %t", c.version, c.hosts, found)
		}
	}
}
