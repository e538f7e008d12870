package main

import (
	"context"
	"crypto/rand"
	"os"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/controllers"
	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/feed"
	"github.com/postern-dev/postern/internal/kube/replica"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/reload"
)

// run wires the gateway: ConfigMap -> controller -> Store -> gateway.
func run(ctx context.Context, f *runFlags) error {
	log, err := newLogger(f.logFormat, f.verbose)
	if err != nil {
		return err
	}
	parts := []func(context.Context) error{paceCollector}
	from := &cluster.Gateway{}
	var directory *controllers.Directory
	if f.dir != "" {
		directory = controllers.NewDirectory(&controllers.DirectoryConfig{Path: f.dir, LabelKey: string(f.labelKey)})
		parts = append(parts, directory.Run)
	} else if from, err = f.connectWithin(0); err != nil {
		return err
	}

	store := reload.NewStore(reload.StoreConfig{SocketDir: f.rules.SocketDir, MaxStaleness: f.maxStaleness, Limits: reload.Limits(f.textLimits)})
	state := (*enforce.Handle)(store).State()
	allow := controllers.NewAllowController(&controllers.AllowControllerConfig{
		Namespace: from.Namespace, Clientset: from.Clientset, Directory: directory, Store: store, Logger: log,
		LabelSelector: f.labelKey.selector(configmap.Allows),
	})
	authorized := controllers.NewAuthorizedController(&controllers.AuthorizedControllerConfig{
		Namespace: from.Namespace, Clientset: from.Clientset, Directory: directory, Store: store, Logger: log,
		LabelSelector: f.labelKey.selector(configmap.Authorized),
	})
	facts := controllers.NewFactsController(&controllers.FactsControllerConfig{
		Namespace: from.Namespace, Clientset: from.Clientset, Directory: directory, Store: store, Logger: log,
		LabelSelector: f.labelKey.selector(configmap.Facts), MaxLifetime: f.factsLifetime,
	})
	gateway := controllers.NewRuntimeController(&controllers.RuntimeControllerConfig{
		Namespace: from.Namespace, Clientset: from.Clientset, Directory: directory, Store: store, Logger: log,
		LabelSelector: f.labelKey.selector(configmap.Rules),
		SSHListen:     f.sshListen, LoadKeys: f.keysFrom(from, log), PublicAddress: f.publicAddress, ProxyProtocolFrom: f.balancers,
		ServiceName: f.serviceName, NodeAddress: f.nodeAddress,
		HubPins: f.rules.HubPins, IdentityFiles: f.rules.IdentityFiles, InsecureAcceptAnyHostKey: f.rules.AcceptAnyHostKey,
		Limits: controllers.Limits(f.limits), PlainSSH: !f.fastLinks, LinkBuffer: int64(f.linkBuffer), ShutdownDelay: f.shutdownDelay, DrainTimeout: f.drainTimeout, Audit: os.Stdout,
	})
	discovery := controllers.NewDiscoveryController(&controllers.DiscoveryControllerConfig{
		Namespace: from.Namespace, Clientset: from.Clientset, Directory: directory, Store: store, Logger: log,
		LabelSelector: f.labelKey.selector(configmap.Service),
		ServiceName:   f.serviceName, ImportNamespaces: f.importNamespaces, AdoptFerry: f.ferryCompat,
	})
	unknown := feed.NewUnknownKinds(string(f.labelKey), feed.NewSource((*feed.Directory)(directory), from.Clientset, from.Namespace), state, log)
	instance := rand.Text()[:12]
	parts = append(parts, allow.Run, authorized.Run, facts.Run, discovery.Run, unknown.Run, f.adminServer(state, gateway, log), f.controlServer(instance, gateway, log))

	if directory == nil {
		endpoints := controllers.NewEndpointWatcher(&controllers.EndpointWatcherConfig{
			Name: f.serviceName, Namespace: from.Namespace, Clientset: from.Clientset, SyncFunc: discovery.UpdateIPs, Logger: log,
		})
		self := replica.New(replica.Config{
			Namespace: from.Namespace, Clientset: from.Clientset, State: state, Log: log,
			ServiceName: f.serviceName, PodName: f.podName, PodUID: types.UID(f.podUID), PodIPs: f.podIPs,
			Build: buildVersion(), Instance: instance, PublicAddress: f.publicAddress, Settings: f.settings(f.labelKey, from.Namespace, f.importNamespaces),
		})
		parts = append(parts, endpoints.Run, self.Run)
	}
	if f.networkPolicies {
		parts = append(parts, controllers.NewNetworkPolicyController(&controllers.NetworkPolicyControllerConfig{
			Namespace: from.Namespace, Clientset: from.Clientset, Store: store, Discovery: discovery, Logger: log,
			ServiceName: f.serviceName, OpenPorts: portsOf(f.sshListen, f.adminListen), Namespaces: f.policyNamespaces, DefaultDenyNamespaces: f.defaultDeny,
			IngressControllerNamespace: f.ingressController.Namespace, IngressControllerPods: f.ingressController.Selector, GatewayAPINamespace: f.gatewayAPI,
		}).Run)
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
