package sshclient

import (
	"crypto/ed25519"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// startPeer starts an SSH server that admits only the user west. It returns a route to it with the given user, and its key.
func startPeer(t *testing.T, user string) (rule.Route, ssh.Signer) {
	key, _ := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))) // the type is supported
	conf := &ssh.ServerConfig{PublicKeyCallback: func(conn ssh.ConnMetadata, _ ssh.PublicKey) (*ssh.Permissions, error) {
		if conn.User() != "west" {
			return nil, errors.New("unknown user")
		}
		return nil, nil
	}}
	conf.AddHostKey(key)
	listener, err := stream.Listen(t.Context(), address.Address{Host: "127.0.0.1"})
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		stream.Accept(listener, &wg, func(conn net.Conn) {
			if _, _, requests, err := ssh.NewServerConn(conn, conf); err == nil {
				ssh.DiscardRequests(requests)
			}
		})
	})
	t.Cleanup(func() { listener.Close(); wg.Wait() })
	on := address.Address{Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).AddrPort().Port()}
	return rule.Route{{Scheme: rule.SSH, User: user, Address: on, Pins: []string{ssh.FingerprintSHA256(key.PublicKey())}}}, key
}

func newPool(t *testing.T, key ssh.Signer) *Pool {
	pool := NewPool(Config{ClientKeys: []ssh.Signer{key}, Changed: func() {}})
	t.Cleanup(pool.Wait)
	return pool
}

// settled returns the State once the first attempt to connect has ended.
func settled(path Path) State {
	for {
		state := path.State()
		if !errors.Is(state.Err, errConnecting) {
			return state
		}
		<-state.Changed
	}
}

func withPins(route rule.Route, pins ...string) rule.Route {
	route = slices.Clone(route)
	route[0].Pins = pins
	return route
}

// The library reports a failed authentication only in the text of its error.
func TestARefusedLoginNamesTheKeyAndTheUser(t *testing.T) {
	route, key := startPeer(t, "stranger")
	path := newPool(t, key).Open(route)
	defer path.Close()
	want := "has not authorized this gateway's key (" + ssh.FingerprintSHA256(key.PublicKey()) + ") for stranger"
	if err := settled(path).Err; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v", err)
	}
}

func TestALinkIsSharedOnlyWithRoutesWhosePinsAcceptItAndClosesWithTheLast(t *testing.T) {
	route, key := startPeer(t, "west")
	pool := newPool(t, key)
	first := pool.Open(route)
	link := settled(first).Link
	wider, wrong := pool.Open(withPins(route, route[0].Pins[0], "SHA256:other")), pool.Open(withPins(route, "SHA256:other"))
	defer wrong.Close()
	if state := settled(wrong); state.Link != nil || !strings.Contains(state.Err.Error(), "host key mismatch") {
		t.Errorf("with a wrong pin: %+v", state)
	}
	first.Close()
	got := wider.State().Link
	wider.Close()
	if link == nil || got != link {
		t.Fatalf("the route with one more pin has the link %p, want %p", got, link)
	}
	<-link.Leaves()
}
