package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/audit/changes"
	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/dataplane/fastlink"
	"github.com/postern-dev/postern/internal/dataplane/peering"
	"github.com/postern-dev/postern/internal/dataplane/quota"
	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/dataplane/sshserver"
	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/dataplane/tunnel"
	"github.com/postern-dev/postern/internal/dataplane/websocket"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/rule"
	"github.com/postern-dev/postern/internal/portal"
	"github.com/postern-dev/postern/internal/sessions"
	"github.com/postern-dev/postern/reload"
)

// RuntimeControllerConfig configures a RuntimeController.
type RuntimeControllerConfig struct {
	Namespace     string
	LabelSelector string
	Logger        logr.Logger
	Clientset     kubernetes.Interface

	Store     *reload.Store
	Directory *Directory

	// SSHListen is the gateway's address. If empty, only rules listen.
	SSHListen string
	// WebListen, if set, is a further address, which takes the same SSH inside a WebSocket at /ssh.
	WebListen string
	// ForwardedForFrom are the proxies in front of WebListen whose X-Forwarded-For is believed.
	ForwardedForFrom []netip.Prefix
	// HostKeys are needed by every SSH listener. Give one of each type. ClientKeys are used to log in to peers.
	HostKeys, ClientKeys []ssh.Signer
	// LoadKeys, if set, is called for both when Run starts. The gateway accepts no connections until it returns.
	LoadKeys func(context.Context) (hostKeys, clientKeys []ssh.Signer, err error)
	// PublicAddress is the host:port in the command that a plain ssh shows.
	// By default it comes from the Service named ServiceName.
	PublicAddress string
	// ServiceName, if set, names the gateway's own Service, which wildcard grants then
	// do not reach. Clientset must be able to list and watch it.
	ServiceName string
	// NodeAddress is the address of this replica's node, for a Service with a node port.
	NodeAddress string
	// ProxyProtocolFrom are load balancers, whose connections start with a PROXY header.
	ProxyProtocolFrom []netip.Prefix

	// HubPins are the host keys of hops that have a target_hub but no host_key.
	HubPins map[string][]string
	// IdentityFiles are what a hop's identity_file may name.
	IdentityFiles []string
	// InsecureAcceptAnyHostKey allows hops that have no pin.
	InsecureAcceptAnyHostKey bool

	// Limits bound the resources that clients can use.
	Limits Limits
	// PlainSSH disables fast links to other gateways.
	PlainSSH bool
	// LinkBuffer is how many bytes a fast link, or one user's streams, may buffer for slow readers. Above that, the stream that has
	// been stalled the longest is reset. The default is 128 MiB.
	LinkBuffer int64

	// After Run's context ends, all listeners keep accepting until no stream has started for ShutdownDelay, while traffic moves to
	// another replica.
	ShutdownDelay time.Duration
	// DrainTimeout is how long open streams may continue after ShutdownDelay. Listeners accept during at most its first half.
	DrainTimeout time.Duration
	// Audit, if set, gets a JSON line for each login, denial, stream and cut, and lines that say who has access. While writing to it
	// fails or blocks, new logins, listeners and streams are refused.
	Audit io.Writer
	// Replica and Instance name this replica and this process in each of those lines. They default to the host name and a random text.
	Replica, Instance string

	// Records, if set, lets users sign in, ask for approval, and use the other built-in commands.
	Records *RecordController

	// Sharing, if set, links the gateway to the sites of peer ConfigMaps, and serves the ports of the imports from peers.
	Sharing *Sharing

	// Serving receives the ports and links that are served. Only postern run sets it.
	Serving *latest.Value[report.Serving]
}

// Limits bound the resources that clients can use. A zero field has its default.
type Limits struct {
	// HandshakeTimeout is the time to log in.
	HandshakeTimeout time.Duration
	// Unauthenticated is how many connections may be logging in at once.
	Unauthenticated int
	// These apply to each user, summed over all their logins.
	Logins, Streams, Listeners int
	// Memory is how many bytes the process may use before it disconnects the user who is using the most. The default is three
	// quarters of GOMEMLIMIT.
	Memory int64
	// ClientTimeout is how long a client may leave keepalives unanswered. Links, and logins that hold a
	// reverse listener, always have 15 s.
	ClientTimeout time.Duration
	// Lookups is how many DNS lookups a user may have running. RuleStreams is how many streams a rule may have open.
	Lookups, RuleStreams int
}

// A RuntimeController runs the SSH gateway, and the tunnels in ConfigMaps of the
// rules kind.
type RuntimeController struct {
	conf    RuntimeControllerConfig
	state   *enforce.State
	audit   *audit.Log
	changes *changes.Recorder // nil without an audit log
	portal  sshserver.Portal
	open    *sessions.List
	watcher *ConfigWatcher
	changed *reload.Loop // kicked when the ports or links that are served change

	serviceAddress latest.Value[string] // the public address that the gateway's Service gives

	rulesMu      sync.Mutex // guards rules, and orders the calls of tunnels.Set
	rules        []tunnel.Wanted
	refusedRules latest.Value[[]configmap.Problem]

	broker  *broker.Broker // these four are created once the keys are loaded
	server  *sshserver.Server
	tunnels *tunnel.Runner
	sites   *peering.Hub

	hasKeys, serving, leaving atomic.Bool
}

// NewRuntimeController returns a controller, and makes the Store wait for it.
func NewRuntimeController(conf *RuntimeControllerConfig) *RuntimeController {
	r := &RuntimeController{conf: *conf, state: stateOf(conf.Store), open: sessions.NewList(), changed: reload.NewLoop()}
	r.conf.Serving = cmp.Or(conf.Serving, new(latest.Value[report.Serving]))
	r.conf.Sharing = cmp.Or(conf.Sharing, new(Sharing))
	r.audit = audit.New(conf.Audit, r.open)
	r.audit.SetProcess(conf.Replica, conf.Instance)
	if conf.Audit != nil {
		r.changes = changes.NewRecorder(r.state, r.audit)
	}
	if records := conf.Records; records != nil {
		records.signIns.SetAudit(r.audit)
		records.approvals.Connect(r.audit, func(user string) string { return sshserver.Destination(user, cmp.Or(r.publicAddress(), "GATEWAY")) })
		r.portal = portal.New(portal.Config{SignIns: records.signIns, Approvals: records.approvals, State: r.state, Sessions: r.open})
	}
	options := &rule.Options{
		SocketDir: r.state.SocketDir, IdentityFiles: conf.IdentityFiles, HubPins: conf.HubPins, AcceptAnyHostKey: conf.InsecureAcceptAnyHostKey,
	}
	r.watcher = newConfigWatcher(&ConfigWatcherConfig{
		Clientset: conf.Clientset, Logger: conf.Logger, Namespace: conf.Namespace, LabelSelector: conf.LabelSelector,
		Store: (*reload.Store)(r.state.Handle()), Directory: conf.Directory,
	}, options, r.setRules)
	return r
}

func (r *RuntimeController) build(ctx context.Context) (err error) {
	conf := &r.conf
	if conf.LoadKeys != nil {
		if conf.HostKeys, conf.ClientKeys, err = conf.LoadKeys(ctx); err != nil {
			return err
		}
	}
	if conf.SSHListen != "" && len(conf.HostKeys) == 0 {
		return errors.New("SSHListen needs HostKeys")
	}
	if conf.WebListen != "" && len(conf.HostKeys) == 0 {
		return errors.New("WebListen needs HostKeys")
	}
	links := sshwire.Options{PlainSSH: conf.PlainSSH, LinkBuffer: conf.LinkBuffer}
	limits, descriptors := quota.Limits(conf.Limits), quota.NewDescriptors(quota.ProcessDescriptorLimit)
	r.broker = broker.New(broker.Config{
		State: r.state, Audit: r.audit, Resolver: net.DefaultResolver, Log: conf.Logger, Changed: r.changed.Kick,
		Limits: limits, Descriptors: descriptors, StallBuffer: cmp.Or(conf.LinkBuffer, fastlink.DefaultBudget),
	})
	tableChanged := new(latest.Signal)
	r.state.Wake(tableChanged)
	r.sites = peering.New(peering.Config{
		Broker: r.broker, TableChanged: tableChanged, Offers: &conf.Sharing.offers,
		Links: sshclient.Config{
			ClientKeys: conf.ClientKeys, Log: conf.Logger, Links: links, MaxIncomingStreams: limits.OrDefaults().Streams, Changed: r.changed.Kick,
		},
	})
	r.server = sshserver.New(sshserver.Config{
		Broker: r.broker, Audit: r.audit, Portal: r.portal, HostKeys: conf.HostKeys, Log: conf.Logger, Links: links, Limits: limits,
		Sites: r.sites, PublicAddress: r.publicAddress, ProxyProtocolFrom: conf.ProxyProtocolFrom,
		Web: websocket.Server{Proxies: conf.ForwardedForFrom, Ready: r.Ready},
	})
	r.tunnels = tunnel.New(tunnel.Config{
		ClientKeys: conf.ClientKeys, Audit: r.audit, Log: conf.Logger, Links: links,
		Limits: limits, Descriptors: descriptors, Sites: r.sites, CheckMemory: r.broker.CheckMemory,
		ServeSSH: r.server.Serve, Refuse: func() error { return cmp.Or(r.state.TooStale(), r.audit.Err()) }, Changed: r.changed.Kick,
	})
	r.hasKeys.Store(true)
	return nil
}

// Ready returns nil from the first sync until the drain, except while the audit log cannot be
// written. Otherwise it returns the reason.
func (r *RuntimeController) Ready() error {
	if r.serving.Load() {
		return r.audit.Err()
	}
	if !r.hasKeys.Load() {
		return errors.Join(r.state.Synced(), errors.New("waiting for the gateway's keys"))
	}
	return cmp.Or(r.state.Synced(), errors.New("not accepting connections"))
}

// Run starts serving once every controller on the Store has synced. When ctx ends, it tells peers to move to another replica, and
// stops accepting once they have. It returns when the streams have ended or DrainTimeout has passed.
//
// Keep the other controllers running until then, so that revocations still apply to the streams that are draining.
func (r *RuntimeController) Run(ctx context.Context) error {
	if err := r.build(ctx); ctx.Err() != nil {
		return nil // being stopped while waiting for the keys is no failure
	} else if err != nil {
		return err
	}
	r.noteOwnAddresses()
	lasting, end := context.WithCancelCause(context.WithoutCancel(ctx))
	group, lasting := errgroup.WithContext(lasting)
	group.Go(func() error { return r.watcher.Run(lasting) })
	group.Go(func() error { r.audit.Run(lasting, r.conf.Logger); return nil })
	if r.changes != nil {
		group.Go(func() error { r.changes.Run(lasting); return nil })
	}
	group.Go(func() error { r.broker.GuardMemory(lasting); return nil })
	group.Go(func() error { reload.NewLoop().RunEvery(lasting, ownAddressInterval, r.noteOwnAddresses); return nil })
	group.Go(func() error { r.followOwnService(lasting); return nil })
	group.Go(func() error { r.followServing(lasting); return nil })
	group.Go(func() error { r.followSharing(lasting); return nil })
	group.Go(func() error { r.sites.Run(lasting); return nil })

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(lasting, cancel) // the watcher could not start
	var logins sync.WaitGroup
	var listeners []net.Listener
	err := r.serve(ctx, func(listener net.Listener, serve func(context.Context, net.Conn)) {
		listeners = append(listeners, listener)
		logins.Go(func() { stream.Accept(listener, &logins, func(conn net.Conn) { serve(lasting, conn) }) })
	})
	r.drain(listeners)

	end(broker.ErrShuttingDown)
	err = errors.Join(err, group.Wait())
	r.sites.SetPeers(nil) // first, as a stream may be waiting for one of those links
	r.tunnels.Close()
	r.sites.Close()
	logins.Wait()
	r.broker.Close()
	r.audit.Close()
	return err
}

// serve opens the gateway's ports at the first sync, and returns when ctx ends. It passes each listener to accept, which owns it.
func (r *RuntimeController) serve(ctx context.Context, accept func(net.Listener, func(context.Context, net.Conn))) error {
	if r.state.WaitSynced(ctx) != nil {
		return nil // being stopped before the first sync is no failure
	}
	defer r.serving.Store(false)
	if r.conf.WebListen != "" {
		listener, err := (&net.ListenConfig{}).Listen(context.WithoutCancel(ctx), "tcp", r.conf.WebListen)
		if err != nil {
			return fmt.Errorf("listen for WebSockets: %w", err)
		}
		accept(listener, r.server.ServeWeb)
		r.conf.Logger.Info("listening for WebSockets", "address", listener.Addr().String(), "path", websocket.Path)
	}
	if r.conf.SSHListen != "" {
		listener, err := (&net.ListenConfig{}).Listen(context.WithoutCancel(ctx), "tcp", r.conf.SSHListen)
		if err != nil {
			return fmt.Errorf("listen for SSH: %w", err)
		}
		accept(listener, r.server.Serve)
		r.serving.Store(true)
		r.conf.Logger.Info("listening for SSH", "address", listener.Addr().String(),
			"hostKey", ssh.FingerprintSHA256(r.conf.HostKeys[0].PublicKey()))
	}
	r.serving.Store(true)
	<-ctx.Done()
	return nil
}
