package sshwire

import (
	"crypto/ed25519"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/crypto/ssh"
)

// These tests fail if golang.org/x/crypto/ssh changes an undocumented behaviour that this package relies on.

// An end is one side of a plain SSH connection.
type end struct {
	*Transport
	conn     ssh.Conn
	channels <-chan ssh.NewChannel
}

// handshake connects the library's client and server, each over a Transport. Call it in a synctest bubble.
func handshake(t *testing.T) (client, server end) {
	t.Helper()
	key, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	must(t, err)
	near, far := net.Pipe()
	t.Cleanup(func() {
		near.Close()
		time.Sleep(time.Second) // lets the delayed disconnect reach the library
	})
	served := make(chan error)
	go func() {
		var err error
		server.Transport, err = Greet(far, false, Options{PlainSSH: true})
		if err == nil {
			conf := &ssh.ServerConfig{ServerVersion: server.Version, NoClientAuth: true}
			conf.AddHostKey(key)
			server.conn, server.channels, _, err = ssh.NewServerConn(server.Transport, conf)
		}
		served <- err
	}()
	client.Transport, err = Greet(near, true, Options{PlainSSH: true})
	must(t, err)
	conf := &ssh.ClientConfig{ClientVersion: client.Version, HostKeyCallback: ssh.FixedHostKey(key.PublicKey())}
	client.conn, client.channels, _, err = ssh.NewClientConn(client.Transport, "", conf)
	must(t, errors.Join(err, <-served))
	server.Trust(func(int) error { return nil })
	return client, server
}

func openChannel(t *testing.T, client, server end) (opened, accepted *Channel) {
	t.Helper()
	var wg sync.WaitGroup
	go func() {
		if channel, requests, err := (<-server.channels).Accept(); err == nil {
			accepted = server.adopt(&wg, channel, requests)
		}
	}()
	channel, requests, err := client.conn.OpenChannel(DirectTCP, nil)
	must(t, err)
	synctest.Wait()
	return client.adopt(&wg, channel, requests), accepted
}

func TestTheLibrarysFirstWriteIsExactlyItsIdentificationString(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := handshake(t) // a Transport fails any other first write
		if string(client.conn.ServerVersion()) != software || string(server.conn.ClientVersion()) != software {
			t.Errorf("the ends received %q and %q", client.conn.ServerVersion(), server.conn.ClientVersion())
		}
	})
	if _, err := newTransport(nil, nil, software).Write([]byte(software + "\r\nmore")); err == nil {
		t.Error("a first write with more than the identification string was dropped without an error")
	}
}

func TestACleanEndAResetAndALostConnectionReadDifferently(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*Channel)
		want error
	}{
		"half-close":                {func(c *Channel) { _ = c.CloseWrite() }, nil},
		"close":                     {func(c *Channel) { _ = c.Close() }, nil},
		"half-close and disconnect": {func(c *Channel) { _ = c.CloseWrite(); _ = c.transport.Close() }, nil},
		"reset":                     {(*Channel).Reset, errReset},
		"disconnect":                {func(c *Channel) { _ = c.transport.Close() }, errLinkLost},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, server := handshake(t)
				opened, accepted := openChannel(t, client, server)
				_, err := io.WriteString(opened, "data")
				must(t, err)
				c.end(opened)
				time.Sleep(25 * time.Millisecond) // a reader that is a little late must still see how the stream ended
				if got, err := io.ReadAll(accepted); string(got) != "data" || !errors.Is(err, c.want) {
					t.Errorf("got %q and %v, want the data and %v", got, err, c.want)
				}
			})
		})
	}
}

func TestTheLibraryBuffersExactlyWhatHoldsReports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := handshake(t)
		opened, accepted := openChannel(t, client, server)
		time.AfterFunc(time.Second, func() { _ = client.Close() }) // time passes only once the write has blocked
		if n, _ := opened.Write(make([]byte, 2*accepted.Holds())); int64(n) != accepted.Holds() {
			t.Errorf("a channel that nobody reads took %d bytes, and Holds reports %d", n, accepted.Holds())
		}
	})
}

func TestOnlyAnOpenSSHClientThatListsAESGCMIsRestrictedToIt(t *testing.T) {
	const openSSH = "SSH-2.0-OpenSSH_9.6"
	for _, c := range []struct {
		version    string
		ciphers    []string
		restricted bool
	}{
		{openSSH, []string{ssh.CipherChaCha20Poly1305, ssh.CipherAES128GCM}, true},
		{openSSH, []string{ssh.CipherChaCha20Poly1305, ssh.CipherAES256GCM}, false},
		{"SSH-2.0-other", []string{ssh.CipherChaCha20Poly1305, ssh.CipherAES128GCM}, false},
	} {
		client, server := connect(t)
		conf := &ssh.ClientConfig{ClientVersion: c.version, Config: ssh.Config{Ciphers: c.ciphers}, HostKeyCallback: ssh.FixedHostKey(nil)}
		go func() { _, _, _, _ = ssh.NewClientConn(client, "", conf) }()
		transport, err := Greet(server, false, Options{})
		must(t, err)
		if slices.Contains(transport.Algorithms.Ciphers, ssh.CipherChaCha20Poly1305) == c.restricted {
			t.Errorf("%s with %v is offered %v", c.version, c.ciphers, transport.Algorithms.Ciphers)
		}
	}
}
