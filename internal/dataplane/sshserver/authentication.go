package sshserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/printable"
)

// An agent offers each key that it holds. The library allows this many offers before it starts to count them as tries.
const maxAuthTries = 24

// An authentication is one connection's handshake.
type authentication struct {
	*Server
	ctx        context.Context // the connection's
	conn       net.Conn        // as accepted, and once it is unwrapped, what carries SSH
	endPreAuth func()
	transport  *sshwire.Transport
	admitted   *broker.Login
	guest      broker.Principal // who has logged in, if admitted is nil

	link   *login // the one that this connection asks to join, or nil
	joined *broker.Joined

	lastRefused audit.Subject // of a key that was offered but not proven
	lastReason  string
}

var errKeyRefused = errors.New("key refused")

func (a *authentication) handshake(unwrap unwrapper) (*ssh.ServerConn, <-chan ssh.NewChannel, <-chan *ssh.Request, error) {
	ctx, cancel := context.WithTimeout(a.ctx, a.conf.Limits.HandshakeTimeout)
	defer cancel()
	raw := a.conn
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	conn, err := unwrap(raw)
	if err != nil {
		return nil, nil, nil, err
	}
	a.conn = conn
	if client := ipOf(conn.RemoteAddr()); client.IsValid() && client != ipOf(raw.RemoteAddr()) {
		a.endPreAuth() // until now the connection counted against the proxy's address
		a.endPreAuth = a.preAuth.add(conn)
	}
	a.transport, err = sshwire.Greet(conn, false, a.conf.Links)
	if err != nil {
		return nil, nil, nil, err
	}
	conf := a.config()
	if id := a.transport.Joins(); id != "" {
		err = a.expectJoin(id, conf)
	}
	if err != nil {
		return nil, nil, nil, err
	}
	return ssh.NewServerConn(a.transport, conf)
}

func (a *authentication) config() *ssh.ServerConfig {
	conf := &ssh.ServerConfig{
		Config:                    a.transport.Algorithms,
		PublicKeyAuthAlgorithms:   ssh.SupportedAlgorithms().PublicKeyAuths,
		ServerVersion:             a.transport.Version,
		MaxAuthTries:              maxAuthTries,
		PublicKeyCallback:         a.offered,
		VerifiedPublicKeyCallback: a.verified,
	}
	for _, key := range a.conf.HostKeys {
		conf.AddHostKey(key)
	}
	return conf
}

// offered decides whether to ask the client for a signature. It grants nothing: anyone can offer a public key.
func (a *authentication) offered(conn ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
	who, err := principal(conn, key)
	if _, isCertificate := key.(*ssh.Certificate); err == nil && a.isMe(conn) && !isCertificate {
		return nil, nil
	}
	if err == nil {
		verdict := a.conf.Broker.DecideLogin(who)
		if verdict.Outcome != access.UnknownKey || a.whyEnded(who) != "" { // the holder of the key is told why it is refused
			return nil, nil
		}
		err = errors.New(verdict.Reason)
	}
	a.lastRefused, a.lastReason = who.Subject(access.LogIn, "", ""), err.Error()
	return nil, errKeyRefused
}

func (a *authentication) verified(conn ssh.ConnMetadata, key ssh.PublicKey, _ *ssh.Permissions, _ string) (*ssh.Permissions, error) {
	who, err := principal(conn, key)
	if err == nil && sshwire.IsPostern(conn.ClientVersion()) {
		err = a.refuseLink()
	}
	if err == nil {
		err = a.logIn(conn, who)
	}
	if err != nil {
		a.lastRefused = audit.Subject{}
		return nil, refuseWithReason(err)
	}
	if a.admitted != nil {
		a.transport.Trust(a.admitted.Buffered)
	}
	return nil, nil
}

func refuseWithReason(reason error) error {
	return &ssh.BannerError{Err: errKeyRefused, Message: "postern: " + printable.String(reason.Error()) + "\r\n"}
}

// isMe is false for another gateway, which has a name of its own and would only keep a guest's place.
func (a *authentication) isMe(conn ssh.ConnMetadata) bool {
	return a.conf.Portal != nil && a.conf.Broker.IsMe(conn.User()) && !a.transport.PeerIsGateway()
}

func (a *authentication) whyEnded(who broker.Principal) string {
	if a.conf.Portal == nil {
		return ""
	}
	return a.conf.Portal.WhyEnded(who.Login)
}

// logIn admits the holder of a key as a user or as a guest.
func (a *authentication) logIn(conn ssh.ConnMetadata, who broker.Principal) (err error) {
	if a.isMe(conn) {
		var signedIn bool
		if who, signedIn = a.conf.Broker.SignedInAs(who); !signedIn {
			a.guest = who
			return a.conf.Broker.CheckGuest(who)
		}
	}
	a.admitted, err = a.conf.Broker.LogIn(a.ctx, who)
	if err == nil {
		return nil
	}
	if why := a.whyEnded(who); why != "" {
		return fmt.Errorf("your sign-in has ended: %s; to sign in again, log in as %s", why, access.Me)
	}
	return err
}

var errLinkRefused = errors.New("connection refused, as this replica is shutting down")

// refuseLink keeps a peer that was told to move from linking to this replica again. Unlike a person, it retries by itself.
func (a *authentication) refuseLink() error {
	select {
	case <-a.leaving:
		return errLinkRefused
	default:
		return nil
	}
}

func principal(conn ssh.ConnMetadata, key ssh.PublicKey) (broker.Principal, error) {
	login, err := access.NewLogin(conn.User(), key, ipOf(conn.RemoteAddr()))
	return broker.Principal{Login: login, RemoteAddr: conn.RemoteAddr().String()}, err
}

const repeatedService = "ssh: unexpected message type 5 " // the library exports no type for this error

const repeatedServiceHint = "the client repeated its service request before its next key, as paramiko does, and the gateway cannot " +
	"accept that: make it offer only the right key (in paramiko, set key_filename, allow_agent=False and look_for_keys=False)"

// recordFailure logs and audits a connection that ended without a login.
func (a *authentication) recordFailure(conn net.Conn, err error) {
	source := conn.RemoteAddr().String()
	a.conf.Log.V(1).Info("no login", "source", source, "cause", printable.String(err.Error()))
	if strings.HasPrefix(err.Error(), repeatedService) {
		a.hints.Do(func() { a.conf.Log.Info("no login", "source", source, "cause", repeatedServiceHint) })
		a.lastReason += "; " + repeatedServiceHint
	}
	a.conf.Audit.Unauthenticated(a.lastRefused, a.lastReason)
}
