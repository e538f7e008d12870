package main

import (
	"context"
	"os"

	"github.com/go-logr/logr"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/controllers"
	"github.com/postern-dev/postern/internal/admin"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/feed"
	"github.com/postern-dev/postern/internal/identity"
	"github.com/postern-dev/postern/internal/live"
	"github.com/postern-dev/postern/internal/replica"
	"github.com/postern-dev/postern/reload"
)

// run wires the gateway: ConfigMap -> controller -> Store -> gateway.
func run(ctx context.Context, f *runFlags) error {
	log, err := newLogger(f.logFormat, f.verbose)
	if err != nil {
		return err
	}
	var parts []func(context.Context) error
	var from cluster
	var directory *controllers.Directory
	if f.dir != "" {
		directory = controllers.NewDirectory(&controllers.DirectoryConfig{Path: f.dir, LabelKey: string(f.labelKey)})
		parts = append(parts, directory.Run)
	} else if from, err = f.connect(); err != nil {
		return err
	}

	store := reload.NewStore(reload.StoreConfig{SocketDir: f.rules.SocketDir})
	state := (*live.State)(store)
	allow := controllers.NewAllowController(&controllers.AllowControllerConfig{
		Namespace: from.namespace, Clientset: from.clientset, Directory: directory, Store: store, Logger: log,
		LabelSelector: f.labelKey.selector(config.Allows),
	})
	authorized := controllers.NewAuthorizedController(&controllers.AuthorizedControllerConfig{
		Namespace: from.namespace, Clientset: from.clientset, Directory: directory, Store: store, Logger: log,
		LabelSelector: f.labelKey.selector(config.Authorized),
	})
	gateway := controllers.NewRuntimeController(&controllers.RuntimeControllerConfig{
		Namespace: from.namespace, Clientset: from.clientset, Directory: directory, Store: store, Logger: log,
		LabelSelector: f.labelKey.selector(config.Rules),
		SSHListen:     f.sshListen, LoadKeys: f.keysFrom(from, log), PublicAddress: f.publicAddress, ProxyProtocolFrom: f.balancers,
		HubPins: f.rules.HubPins, IdentityFiles: f.rules.IdentityFiles, InsecureAcceptAnyHostKey: f.rules.AcceptAnyHostKey,
		ShutdownDelay: f.shutdownDelay, DrainTimeout: f.drainTimeout, Audit: os.Stdout,
	})
	discovery := controllers.NewDiscoveryController(&controllers.DiscoveryControllerConfig{
		Namespace: from.namespace, Clientset: from.clientset, Directory: directory, Store: store, Logger: log,
		LabelSelector: f.labelKey.selector(config.Service),
		ServiceName:   f.serviceName, ImportNamespaces: f.importNamespaces, AdoptFerry: f.ferryCompat,
	})
	unknown := feed.NewUnknownKinds(string(f.labelKey), feed.NewSource((*feed.Directory)(directory), from.clientset, from.namespace), state, log)
	parts = append(parts, allow.Run, authorized.Run, discovery.Run, unknown.Run, f.adminServer(state, gateway, log))

	if directory == nil {
		endpoints := controllers.NewEndpointWatcher(&controllers.EndpointWatcherConfig{
			Name: f.serviceName, Namespace: from.namespace, Clientset: from.clientset, SyncFunc: discovery.UpdateIPs, Logger: log,
		})
		self := replica.New(replica.Config{
			Namespace: from.namespace, Clientset: from.clientset, State: state, Log: log,
			ServiceName: f.serviceName, PodName: f.podName, PodUID: types.UID(f.podUID), PodIPs: f.podIPs, Build: buildVersion(),
		})
		parts = append(parts, endpoints.Run, self.Run)
	}
	return runAround(ctx, gateway.Run, parts)
}

// runAround runs all under one errgroup. When ctx ends or a part fails, the
// gateway drains; the parts outlive it, so that revocation works to the last.
func runAround(ctx context.Context, gateway func(context.Context) error, parts []func(context.Context) error) error {
	lasting, end := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	for _, part := range parts {
		group.Go(func() error { return part(lasting) })
	}
	group.Go(func() error {
		defer end()
		return gateway(ctx)
	})
	return group.Wait()
}

// keysFrom prefers --identity to the cluster's Secret.
func (f *runFlags) keysFrom(from cluster, log logr.Logger) func(context.Context) (host, client []ssh.Signer, err error) {
	return func(ctx context.Context) (host, client []ssh.Signer, err error) {
		var id identity.Identity
		if len(f.rules.IdentityFiles) > 0 {
			id, err = identity.FromFiles(f.rules.IdentityFiles)
		} else {
			id, err = replica.LoadIdentity(ctx, from.clientset.CoreV1().Secrets(from.namespace), replica.SecretName(f.serviceName), log)
		}
		return id.HostKeys, id.ClientKeys, err
	}
}

func (f *runFlags) adminServer(state *live.State, gateway *controllers.RuntimeController, log logr.Logger) func(context.Context) error {
	mux := admin.Handler(state.Healthy, gateway.Ready)
	if f.ferryCompat {
		admin.ServeFerry(mux, gateway.Ready, func(port uint16) bool {
			around := state.Surroundings()
			return around.RulePorts[port] || around.ImportPorts[port]
		})
	}
	return func(ctx context.Context) error { return admin.ListenAndServe(ctx, f.adminListen, mux, log) }
}
