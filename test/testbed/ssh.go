package testbed

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

// Client is a login made with the Go SSH client.
type Client struct {
	*ssh.Client

	t     testing.TB
	ended chan struct{}
}

// ClientConfig offers keys in the order given, and accepts any host key.
func ClientConfig(user string, keys ...Key) *ssh.ClientConfig {
	signers := make([]ssh.Signer, len(keys))
	for i, key := range keys {
		signers[i] = key.Signer
	}
	return &ssh.ClientConfig{
		User:            user,
		Auth:            []ssh.AuthMethod{ssh.PublicKeys(signers...)},
		HostKeyCallback: ssh.InsecureIgnoreHostKey(),
	}
}

// Connect logs in at addr.
func Connect(t testing.TB, addr string, config *ssh.ClientConfig) (*Client, error) {
	conn, err := TryDial(addr)
	if err != nil {
		return nil, err
	}
	return ConnectOver(t, conn, config)
}

// ConnectOver logs in over a connection that is already made.
func ConnectOver(t testing.TB, conn net.Conn, config *ssh.ClientConfig) (*Client, error) {
	watchdog := time.AfterFunc(Patience, func() { conn.Close() })
	defer watchdog.Stop()
	sshConn, channels, requests, err := ssh.NewClientConn(conn, conn.RemoteAddr().String(), config)
	if err != nil {
		return nil, err
	}
	c := &Client{Client: ssh.NewClient(sshConn, channels, requests), t: t, ended: make(chan struct{})}
	go func() {
		defer close(c.ended)
		_ = c.Wait() // always an error, however the login ended
	}()
	t.Cleanup(func() {
		c.Close()
		<-c.ended
	})
	return c, nil
}

// TryLogin logs in, or returns why not.
func (g *Gateway) TryLogin(user string, keys ...Key) (*Client, error) {
	return Connect(g.t, g.SSHAddr, ClientConfig(user, keys...))
}

// Login logs in, waiting for an edit that admits the user to take effect.
func (g *Gateway) Login(user string, keys ...Key) *Client {
	g.t.Helper()
	return Retry(g.t, user+" can log in", func() (*Client, error) { return g.TryLogin(user, keys...) })
}

// AssertNoLogin fails the test unless the gateway turns the keys down right now.
func (g *Gateway) AssertNoLogin(user string, keys ...Key) {
	g.t.Helper()
	if _, err := g.TryLogin(user, keys...); err == nil || !strings.Contains(err.Error(), "unable to authenticate") {
		g.t.Fatalf("logging in as %s: got %v, want the keys turned down", user, err)
	}
}

// TryOpen opens a stream to host:port or to the path of a unix socket, or returns why not.
func (c *Client) TryOpen(target string) (*Stream, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	conn, err := c.DialContext(ctx, networkOf(target), target)
	if err != nil {
		return nil, err
	}
	return NewStream(c.t, conn), nil
}

// Open opens a stream, waiting for an edit that grants the target to take effect.
func (c *Client) Open(target string) *Stream {
	c.t.Helper()
	return Retry(c.t, c.User()+" can reach "+target, func() (*Stream, error) { return c.TryOpen(target) })
}

// AssertRefused fails the test unless the gateway prohibits the target right now. It returns what
// the client was told.
func (c *Client) AssertRefused(target string) string {
	c.t.Helper()
	_, err := c.TryOpen(target)
	refusal, ok := errors.AsType[*ssh.OpenChannelError](err)
	if !ok || refusal.Reason != ssh.Prohibited {
		c.t.Fatalf("%s dials %s: got %v, want it prohibited", c.User(), target, err)
	}
	return refusal.Message
}

// Ended reports whether the login is over.
func (c *Client) Ended() bool { return isClosed(c.ended) }

// WaitEnded waits until the gateway has ended the login.
func (c *Client) WaitEnded() {
	c.t.Helper()
	Eventually(c.t, c.User()+"'s login has ended", c.Ended)
}
