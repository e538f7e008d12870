// Package gateway is the SSH server. It forwards streams for those whom the
// live state admits, and executes nothing. It imports nothing of Kubernetes.
package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	"github.com/pires/go-proxyproto"
	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/live"
	"github.com/postern-dev/postern/internal/sshwire"
)

// An agent offers each key that it holds. The library lets as many offers pass before it counts them as tries.
const maxAuthTries = 24

// A Resolver looks up host names. *net.Resolver is one.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Config configures a Server.
type Config struct {
	State    *live.State
	Audit    *audit.Log
	HostKeys []ssh.Signer
	Resolver Resolver
	Log      logr.Logger
	Links    sshwire.Options
	Limits   Limits

	// PublicAddress is the host:port that clients use, for the command that is
	// shown to them. By default it is the address that they were seen to reach.
	PublicAddress string
	// ProxyProtocolFrom are the load balancers. Their connections must start with
	// a PROXY protocol header, and nobody else's may.
	ProxyProtocolFrom []netip.Prefix

	// Changed is called when Ports may have changed. It must not block.
	Changed func()
}

// A Server serves SSH connections from any number of listeners.
type Server struct {
	conf     Config
	lobby    lobby
	accounts accounts
	reverse  reverseListeners
	leaving  chan struct{}
	draining atomic.Bool
	wg       sync.WaitGroup // all that outlives a call of Serve
}

// New returns a Server.
func New(conf Config) *Server {
	conf.Limits = conf.Limits.orDefaults()
	s := &Server{conf: conf, leaving: make(chan struct{})}
	s.reverse = reverseListeners{server: s}
	return s
}

var errDraining = errors.New("the gateway is shutting down")

// Leave tells linked posterns to move to another replica. Call it once.
func (s *Server) Leave() { close(s.leaving) }

// Ports returns the ports of the reverse listeners that other machines can reach,
// by whether their holders mean to stay.
func (s *Server) Ports() (staying, leaving []uint16) { return s.reverse.ports() }

// StopAccepting refuses new streams and closes reverse listeners. Streams that
// are open go on, and can still be cut.
func (s *Server) StopAccepting() {
	s.draining.Store(true)
	s.reverse.closeAll()
}

// Wait returns when all is cleaned up. Call it after every Serve has returned.
func (s *Server) Wait() { s.wg.Wait() }

// Serve runs one SSH connection until it ends, is revoked, or ctx ends.
func (s *Server) Serve(ctx context.Context, conn net.Conn) {
	auth := authentication{Server: s, leaveLobby: s.lobby.enter(conn, s.conf.Limits.Unauthenticated)}
	if slices.ContainsFunc(s.conf.ProxyProtocolFrom, func(p netip.Prefix) bool { return p.Contains(ipOf(conn.RemoteAddr())) }) {
		conn = proxyproto.NewConn(conn, proxyproto.WithPolicy(proxyproto.REQUIRE))
	}
	defer func() { _ = conn.Close() }()

	sshConn, channels, requests, err := auth.handshake(ctx, conn)
	if auth.leaveLobby(); auth.account != nil {
		defer s.accounts.logOut(auth.account)
	}
	if auth.transport != nil {
		defer func() { _ = auth.transport.Close() }()
	}
	if err != nil {
		s.conf.Log.V(1).Info("no login", "source", conn.RemoteAddr().String(), "cause", config.Printable(err.Error()))
		s.conf.Audit.Unauthenticated(auth.lastRefused, auth.lastReason)
		return
	}
	newLogin(s, auth.proven, auth.account, sshConn, auth.transport).run(ctx, channels, requests)
}

// An authentication is one connection's way to a login.
type authentication struct {
	*Server
	leaveLobby func()
	transport  *sshwire.Transport
	proven     access.Login
	account    *account

	lastRefused audit.Subject // of a key that was offered but not proven
	lastReason  string
}

var errKeyRefused = errors.New("key refused")

func (a *authentication) handshake(ctx context.Context, conn net.Conn) (_ *ssh.ServerConn, _ <-chan ssh.NewChannel, _ <-chan *ssh.Request, err error) {
	ctx, cancel := context.WithTimeout(ctx, a.conf.Limits.HandshakeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if proxied, ok := conn.(*proxyproto.Conn); ok && proxied.ProxyHeader() != nil { // which waits for it
		a.leaveLobby() // where it counted as the balancer's
		a.leaveLobby = a.lobby.enter(conn, a.conf.Limits.Unauthenticated)
	}
	if a.transport, err = sshwire.Greet(conn, false, a.conf.Links); err != nil {
		return nil, nil, nil, err
	}
	return ssh.NewServerConn(a.transport, a.config())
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

// offered only invites proof. It grants nothing: anyone can offer a public key.
func (a *authentication) offered(conn ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
	who, verdict := a.judge(conn, key)
	if verdict.Allowed || verdict.KnownKey {
		return nil, nil
	}
	a.lastRefused, a.lastReason = subject(conn, who, access.LogIn, "", ""), verdict.Reason
	return nil, errKeyRefused
}

func (a *authentication) verified(conn ssh.ConnMetadata, key ssh.PublicKey, _ *ssh.Permissions, _ string) (*ssh.Permissions, error) {
	who, verdict := a.judge(conn, key)
	if err := a.conf.Audit.Err(); verdict.Allowed && err != nil {
		verdict.Reason = err.Error()
	} else if verdict.Allowed {
		if a.account, err = a.accounts.logIn(who.User, &a.conf); err == nil {
			a.proven = who
			a.transport.Trust(a.account.arrived)
			return nil, nil
		}
		verdict.Reason = err.Error()
	}
	a.lastRefused = audit.Subject{}
	a.conf.Audit.Deny(subject(conn, who, access.LogIn, "", verdict.ConfigMap), verdict.Reason)
	return nil, &ssh.BannerError{Err: errKeyRefused, Message: "postern: " + config.Printable(verdict.Reason) + "\r\n"}
}

func (a *authentication) judge(conn ssh.ConnMetadata, key ssh.PublicKey) (access.Login, access.Verdict) {
	who, err := access.NewLogin(conn.User(), key, ipOf(conn.RemoteAddr()))
	if err != nil {
		return who, access.Verdict{Reason: err.Error()}
	}
	return who, a.conf.State.Decide(access.Request{Login: who, Action: access.LogIn})
}

func subject(conn ssh.ConnMetadata, who access.Login, action access.Action, target, configMap string) audit.Subject {
	return audit.Subject{
		User: who.User, Key: who.Fingerprint, Source: conn.RemoteAddr().String(),
		Action: string(action), Target: target, ConfigMap: configMap,
	}
}

// ipOf returns the zero address for anything but TCP, which no from= covers.
func ipOf(addr net.Addr) netip.Addr {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return netip.Addr{}
}
