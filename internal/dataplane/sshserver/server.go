// Package sshserver is the SSH server, and the accepting end of a fast link. It verifies keys and
// translates requests for the broker, which decides them. It executes nothing, and imports nothing of Kubernetes.
package sshserver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/pires/go-proxyproto"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/dataplane/peering"
	"github.com/postern-dev/postern/internal/dataplane/quota"
	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/websocket"
)

// Config configures a Server.
type Config struct {
	Broker *broker.Broker
	Audit  *audit.Log
	// Portal may be nil. Nobody can then sign in, and there are no commands.
	Portal Portal
	// Sites may be nil. Nothing is then offered to linked gateways, or imported from them.
	Sites    *peering.Hub
	HostKeys []ssh.Signer
	Log      logr.Logger
	Links    sshwire.Options
	Limits   quota.Limits

	// PublicAddress returns the host:port that clients use, for the command that is shown
	// to them. If it returns "", that is the connection's local address.
	PublicAddress func() string
	// ProxyProtocolFrom are the load balancers. Their connections must start with
	// a PROXY protocol header, and nobody else's may.
	ProxyProtocolFrom []netip.Prefix
	// Web is needed by ServeWeb.
	Web websocket.Server
}

// A Server serves SSH connections from any number of listeners.
type Server struct {
	conf    Config
	preAuth connPool // the connections that have yet to log in
	guests  connPool
	links   sync.Map // of *login, by the ID of its fast link
	leaving chan struct{}
	hints   rate.Sometimes // limits log lines that unauthenticated clients can cause
}

// New returns a Server.
func New(conf Config) *Server {
	conf.Limits = conf.Limits.OrDefaults()
	s := &Server{conf: conf, leaving: make(chan struct{}), hints: rate.Sometimes{Interval: 10 * time.Second}}
	s.preAuth.init("unauthenticated", conf.Limits.Unauthenticated)
	s.guests.init("guests", maxGuests)
	return s
}

// Leave tells linked posterns to move to another replica, and refuses new links. Call it once.
func (s *Server) Leave() { close(s.leaving) }

// Serve runs one SSH connection until it ends, is revoked, or ctx ends.
func (s *Server) Serve(ctx context.Context, conn net.Conn) { s.serve(ctx, conn, s.expectProxyHeader) }

// ServeWeb is like Serve, for a connection that starts with HTTP and carries SSH inside a WebSocket.
func (s *Server) ServeWeb(ctx context.Context, conn net.Conn) { s.serve(ctx, conn, s.conf.Web.Upgrade) }

// An unwrapper reads what precedes SSH on a connection. It returns what carries SSH, with the client's address as its RemoteAddr.
type unwrapper func(net.Conn) (net.Conn, error)

func (s *Server) expectProxyHeader(conn net.Conn) (net.Conn, error) {
	if slices.ContainsFunc(s.conf.ProxyProtocolFrom, func(p netip.Prefix) bool { return p.Contains(ipOf(conn.RemoteAddr())) }) {
		return proxyproto.NewConn(conn, proxyproto.WithPolicy(proxyproto.REQUIRE)), nil // its RemoteAddr waits for the header
	}
	return conn, nil
}

func (s *Server) serve(ctx context.Context, raw net.Conn, unwrap unwrapper) {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	auth := authentication{Server: s, ctx: ctx, conn: raw, endPreAuth: s.preAuth.add(raw)}
	sshConn, channels, requests, err := auth.handshake(unwrap)
	conn := auth.conn
	defer func() { _ = conn.Close() }()
	auth.endPreAuth()
	if auth.transport != nil {
		defer func() { _ = auth.transport.Close() }()
	}
	if auth.joined != nil {
		defer auth.joined.Close()
	}
	switch {
	case err == nil && auth.joined != nil:
		auth.transport.ServeBulk(auth.joined.Context(), sshConn, channels, requests)
	case err == nil:
		l := &login{
			Server: s, ctx: ctx, end: end, conn: sshConn, transport: auth.transport,
			isLink: sshwire.IsPostern(sshConn.ClientVersion()), reasonPrinted: make(chan struct{}, 1),
		}
		if auth.admitted != nil {
			l.adopt(auth.admitted)
		} else {
			l.guest = &guest{
				who: auth.guest, leavePool: s.guests.add(conn), streams: semaphore.NewWeighted(maxGuestStreams), promoted: make(chan struct{}),
			}
			defer l.guest.leavePool()
		}
		l.run(channels, requests)
	case auth.admitted != nil:
		auth.admitted.Close(err)
	case !errors.Is(err, websocket.ErrHealthCheck) && !errors.Is(err, errOtherReplica):
		auth.recordFailure(conn, err)
	}
}

// ipOf returns the zero address for anything but TCP, which no from= covers.
func ipOf(addr net.Addr) netip.Addr {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return netip.Addr{}
}
