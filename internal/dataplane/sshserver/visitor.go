package sshserver

import (
	"cmp"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// Principal implements Visitor.
func (l *login) Principal() (who broker.Principal, isGuest bool) {
	if admitted, _ := l.user(); admitted != nil {
		return admitted.Principal(), false
	}
	return l.guest.who, true
}

// SignedIn implements Visitor.
func (l *login) SignedIn() { _, _ = l.user() } // a refusal is audited, and shown at the next request

// Destination implements Visitor.
func (l *login) Destination(user string) string { return Destination(user, l.gatewayAddress()) }

func (l *login) gatewayAddress() string {
	return cmp.Or(l.conf.PublicAddress(), l.conn.LocalAddr().String())
}

// Gateway implements Visitor.
func (l *login) Gateway() (addr string, hostKeys []ssh.PublicKey) {
	for _, key := range l.conf.HostKeys {
		hostKeys = append(hostKeys, key.PublicKey())
	}
	return l.gatewayAddress(), hostKeys
}

// Admitted implements Visitor.
func (l *login) Admitted() *broker.Login {
	admitted, _ := l.user()
	return admitted
}

// Draining implements Visitor.
func (l *login) Draining() <-chan struct{} { return l.conf.Broker.Stopped() }

// whileBuffered counts output towards the user's memory while write runs, because it stays buffered until the client reads it. A guest's
// output is small.
func (l *login) whileBuffered(bytes int, write func()) error {
	if admitted := l.admitted.Load(); admitted != nil {
		defer func() { _ = admitted.Buffered(-bytes) }()
		if err := admitted.Buffered(bytes); err != nil {
			return err
		}
	}
	write()
	return nil
}

// A portalConn is a stream to the portal.
type portalConn struct {
	stream.Conn
	login *login
}

func (c portalConn) Write(p []byte) (n int, err error) {
	overLimit := c.login.whileBuffered(len(p), func() { n, err = c.Conn.Write(p) })
	return n, cmp.Or(overLimit, err)
}
