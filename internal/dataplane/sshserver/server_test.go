package sshserver

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/dataplane/broker/brokertest"
	"github.com/postern-dev/postern/internal/dataplane/quota"
	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/sessions"
)

// newServer returns a server at which alice and carol have the key that is also its host key, no grant, and a limit of one stream.
func newServer() (*Server, ssh.Signer) {
	table, log := brokertest.NewTable("alice", "carol"), audit.New(nil, sessions.NewList())
	publicAddress := func() string { return "" }
	return New(Config{Audit: log, PublicAddress: publicAddress, HostKeys: []ssh.Signer{table.Key}, Broker: broker.New(broker.Config{
		State: table.State, Audit: log, Limits: quota.Limits{Streams: 1},
		Descriptors: quota.NewDescriptors(quota.ProcessDescriptorLimit), Changed: func() {},
	})}), table.Key
}

func dialOverPipe(t *testing.T, server *Server) net.Conn {
	near, far := net.Pipe()
	var wg sync.WaitGroup
	wg.Go(func() { server.Serve(t.Context(), far) })
	t.Cleanup(wg.Wait)
	return near
}

func connectOverPipe(t *testing.T, user string) (*ssh.Client, error) {
	server, key := newServer()
	near := dialOverPipe(t, server)
	conn, channels, requests, err := ssh.NewClientConn(near, "", &ssh.ClientConfig{
		User: user, Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: ssh.FixedHostKey(key.PublicKey()),
	})
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(conn, channels, requests), nil
}

func aliceOverPipe(t *testing.T) *ssh.Client {
	t.Helper()
	client, err := connectOverPipe(t, "alice")
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func assertRefusal(t *testing.T, err error, code ssh.RejectionReason, text string) {
	t.Helper()
	refusal, ok := errors.AsType[*ssh.OpenChannelError](err)
	if !ok || refusal.Reason != code || !strings.Contains(refusal.Message, text) {
		t.Errorf("got %v, want %s and %q", err, code, text)
	}
}

func TestAKeyLogsInOnlyItsOwnUser(t *testing.T) {
	if _, err := connectOverPipe(t, "bob"); err == nil || !strings.Contains(err.Error(), "unable to authenticate") {
		t.Errorf("got %v", err)
	}
}

func TestEachBadRequestForAStreamIsRefusedWithItsReason(t *testing.T) {
	to := func(host, origin string) []byte {
		return ssh.Marshal(sshwire.OpenTCP{Host: host, Port: 80, OriginHost: origin})
	}
	for _, c := range []struct {
		channelType string
		payload     []byte
		code        ssh.RejectionReason
		text        string
	}{
		{sshwire.DirectTCP, to("DB", ""), ssh.Prohibited, "DB:80: no grant"},
		{sshwire.DirectTCP, to("a b", ""), ssh.Prohibited, "neither a host name"},
		{sshwire.DirectTCP, []byte{1}, ssh.Prohibited, "malformed"},
		{sshwire.DirectTCP, to("db", strings.Repeat("a", 20_000)), ssh.Prohibited, "too long"},
		{sshwire.ForwardedTCP, to("db", ""), ssh.UnknownChannelType, "only forwards"},
		{"x11", nil, ssh.UnknownChannelType, "only forwards"},
	} {
		_, _, err := aliceOverPipe(t).OpenChannel(c.channelType, c.payload)
		assertRefusal(t, err, c.code, c.text)
	}
}

func TestATerminalCountsAsAStream(t *testing.T) {
	client := aliceOverPipe(t)
	terminal, _, err := client.OpenChannel("session", nil)
	if err != nil {
		t.Fatal(err)
	}
	for range 50 { // more than may wait to be refused
		_, _, err = client.OpenChannel("session", nil)
		assertRefusal(t, err, ssh.ResourceShortage, "--max-streams-per-user")
	}
	_, _ = terminal.SendRequest("shell", true, nil)
	if _, err := io.ReadFull(terminal, make([]byte, len("postern"))); err != nil {
		t.Errorf("the first terminal: %v", err)
	}
}
