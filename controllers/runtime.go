package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/gateway"
	"github.com/postern-dev/postern/internal/live"
	"github.com/postern-dev/postern/internal/rule"
	"github.com/postern-dev/postern/internal/stream"
	"github.com/postern-dev/postern/internal/tunnel"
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
	// HostKeys are needed by every SSH listener; give one of each type.
	HostKeys []ssh.Signer
	// PublicAddress is the host:port in the command that a plain ssh shows.
	PublicAddress string
	// DrainTimeout is how long open streams may go on after Run's context ends.
	DrainTimeout time.Duration
	// Audit, if set, gets a JSON line for each login, denial, stream and cut.
	Audit io.Writer
}

// A RuntimeController runs the SSH gateway, and the tunnels in ConfigMaps of the
// rules kind.
type RuntimeController struct {
	conf    RuntimeControllerConfig
	state   *live.State
	audit   *audit.Log
	watcher *ConfigWatcher
	server  *gateway.Server
	tunnels *tunnel.Runner
	serving atomic.Bool
}

// NewRuntimeController returns a controller, and makes the Store wait for it.
func NewRuntimeController(conf *RuntimeControllerConfig) *RuntimeController {
	r := &RuntimeController{conf: *conf, state: stateOf(conf.Store), audit: audit.New(conf.Audit)}
	r.server = gateway.New(gateway.Config{
		State: r.state, Audit: r.audit, HostKeys: conf.HostKeys, Resolver: net.DefaultResolver,
		Log: conf.Logger, PublicAddress: conf.PublicAddress,
	})
	r.tunnels = tunnel.New(tunnel.Config{Audit: r.audit, Log: conf.Logger, ServeSSH: r.server.Serve})
	r.watcher = newConfigWatcher(&ConfigWatcherConfig{
		Clientset: conf.Clientset, Logger: conf.Logger, Namespace: conf.Namespace, LabelSelector: conf.LabelSelector,
		Store: (*reload.Store)(r.state), Directory: conf.Directory,
	}, &rule.Options{SocketDir: r.state.SocketDir}, r.setRules)
	return r
}

func (r *RuntimeController) setRules(byConfigMap map[string][]rule.Fragment, _ bool) {
	var wanted []tunnel.Wanted
	ports, sockets := map[uint16]bool{}, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(byConfigMap)) {
		for _, fragment := range byConfigMap[name] {
			wanted = append(wanted, tunnel.Wanted{ConfigMap: name, Rule: fragment.Rule})
			for _, on := range fragment.Rule.Bind.Addresses {
				if on.Path != "" {
					sockets[on.Path] = true
				} else {
					ports[on.Port] = true
				}
			}
		}
	}
	// First, so that a reverse listener on a rule's port is cut and the rule can bind.
	r.state.SetSurroundings("rules", func(s *access.Surroundings) { s.RulePorts, s.RuleSockets = ports, sockets })
	r.tunnels.Set(wanted)
}

// Ready returns nil from the first sync until the drain, and else the reason.
func (r *RuntimeController) Ready() error {
	if r.serving.Load() {
		return nil
	}
	return cmp.Or(r.state.Synced(), errors.New("not accepting connections"))
}

// Run serves from the first sync of every controller on the Store. When ctx ends
// it stops accepting, and returns once the streams have ended or DrainTimeout has
// passed. Keep the other controllers running until then, so that revocation
// reaches the streams that drain.
func (r *RuntimeController) Run(ctx context.Context) error {
	if r.conf.SSHListen != "" && len(r.conf.HostKeys) == 0 {
		return errors.New("SSHListen needs HostKeys")
	}
	r.noteOwnAddresses()
	lasting, end := context.WithCancel(context.WithoutCancel(ctx))
	group, lasting := errgroup.WithContext(lasting)
	group.Go(func() error { return r.watcher.Run(lasting) })
	group.Go(func() error { r.audit.Run(lasting); return nil })
	group.Go(func() error { r.followOwnAddresses(lasting); return nil })

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(lasting, cancel) // the watcher could not start
	var logins sync.WaitGroup
	err := r.serve(ctx, func(listener net.Listener) {
		logins.Go(func() { stream.Accept(listener, &logins, func(conn net.Conn) { r.server.Serve(lasting, conn) }) })
	})
	r.drain()

	end()
	err = errors.Join(err, group.Wait())
	r.tunnels.Close()
	logins.Wait()
	r.server.Wait()
	return err
}

// serve keeps the SSH port open from the first sync until ctx ends.
func (r *RuntimeController) serve(ctx context.Context, accept func(net.Listener)) error {
	if r.state.WaitSynced(ctx) != nil {
		return nil //nolint:nilerr // being stopped before the first sync is no failure
	}
	if r.conf.SSHListen != "" {
		listener, err := (&net.ListenConfig{}).Listen(context.WithoutCancel(ctx), "tcp", r.conf.SSHListen)
		if err != nil {
			return fmt.Errorf("listen for SSH: %w", err)
		}
		defer func() { _ = listener.Close() }()
		accept(listener)
		defer r.serving.Store(false)
		r.serving.Store(true)
		r.conf.Logger.Info("listening for SSH", "address", listener.Addr().String(), "hostKey", ssh.FingerprintSHA256(r.conf.HostKeys[0].PublicKey()))
	}
	r.serving.Store(true)
	<-ctx.Done()
	r.serving.Store(false)
	return nil
}

func (r *RuntimeController) drain() {
	r.server.StopAccepting()
	r.tunnels.StopAccepting()
	count, idle := r.audit.Streams()
	r.conf.Logger.Info("draining", "streams", count, "timeout", r.conf.DrainTimeout.String())
	select {
	case <-idle:
	case <-time.After(r.conf.DrainTimeout):
	}
}

// followOwnAddresses keeps up with a machine that joins a network or a VPN.
func (r *RuntimeController) followOwnAddresses(ctx context.Context) {
	for {
		select {
		case <-time.After(5 * time.Second):
			r.noteOwnAddresses()
		case <-ctx.Done():
			return
		}
	}
}

func (r *RuntimeController) noteOwnAddresses() {
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		r.conf.Logger.Error(err, "cannot list this machine's addresses")
		return
	}
	var own []netip.Addr
	for _, a := range addresses {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			own = append(own, prefix.Addr().Unmap())
		}
	}
	r.state.SetSurroundings("the gateway's addresses", func(s *access.Surroundings) { s.Own = own })
}
