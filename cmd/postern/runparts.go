package main

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"sync"

	"github.com/go-logr/logr"
	"golang.org/x/crypto/ssh"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/controllers"
	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/dataplane/identity"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/health"
	"github.com/postern-dev/postern/internal/kube/feed"
	"github.com/postern-dev/postern/internal/kube/replica"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/sessions/control"
	"github.com/postern-dev/postern/reload"
)

// wiring turns flags into the parts of a gateway. What flows between the parts is in its methods' arguments.
type wiring struct {
	*runFlags
	log      logr.Logger
	instance string // distinguishes this process from an earlier one of the same pod

	// ConfigMaps come from the directory if there is one, and else from the cluster.
	cluster   *cluster.Installation
	directory *controllers.Directory

	loading     sync.Once
	identity    identity.Identity
	identityErr error
}

func (f *runFlags) connect() (w *wiring, err error) {
	w = &wiring{runFlags: f, instance: rand.Text()[:12], cluster: &cluster.Installation{}}
	if w.log, err = newLogger(f.logFormat, f.verbose); err != nil {
		return nil, err
	}
	if f.dir != "" {
		w.directory = controllers.NewDirectory(&controllers.DirectoryConfig{Path: f.dir, LabelKey: string(f.labelKey)})
		return w, nil
	}
	w.cluster, err = f.connectWithin(0)
	return w, err
}

func stateOf(store *reload.Store) *enforce.State { return (*enforce.Handle)(store).State() }

func (w *wiring) allows(store *reload.Store) *controllers.AllowController {
	return controllers.NewAllowController(&controllers.AllowControllerConfig{
		Namespace: w.cluster.Namespace, Clientset: w.cluster.Clientset, Directory: w.directory, Store: store, Logger: w.log,
		LabelSelector: w.labelKey.selector(configmap.Allows),
	})
}

func (w *wiring) authorized(store *reload.Store) *controllers.AuthorizedController {
	return controllers.NewAuthorizedController(&controllers.AuthorizedControllerConfig{
		Namespace: w.cluster.Namespace, Clientset: w.cluster.Clientset, Directory: w.directory, Store: store, Logger: w.log,
		LabelSelector: w.labelKey.selector(configmap.Authorized),
	})
}

func (w *wiring) facts(store *reload.Store) *controllers.FactsController {
	return controllers.NewFactsController(&controllers.FactsControllerConfig{
		Namespace: w.cluster.Namespace, Clientset: w.cluster.Clientset, Directory: w.directory, Store: store, Logger: w.log,
		LabelSelector: w.labelKey.selector(configmap.Facts), MaxLifetime: w.factsLifetime,
	})
}

func (w *wiring) issuers(store *reload.Store) *controllers.IssuerController {
	return controllers.NewIssuerController(&controllers.IssuerControllerConfig{
		Namespace: w.cluster.Namespace, Clientset: w.cluster.Clientset, Directory: w.directory, Store: store, Logger: w.log,
		LabelSelector: w.labelKey.selector(configmap.Issuer),
	})
}

func (w *wiring) peers(store *reload.Store, sharing *controllers.Sharing) *controllers.PeerController {
	return controllers.NewPeerController(&controllers.PeerControllerConfig{
		Namespace: w.cluster.Namespace, Clientset: w.cluster.Clientset, Directory: w.directory, Store: store, Logger: w.log,
		LabelSelector: w.labelKey.selector(configmap.Peer), Sharing: sharing,
	})
}

func (w *wiring) records(store *reload.Store, team *latest.Value[replica.Team], versions *latest.Value[map[string]string],
	issuers *latest.Value[[]report.Issuer],
) *controllers.RecordController {
	return controllers.NewRecordController(&controllers.RecordControllerConfig{
		Namespace: w.cluster.Namespace, Clientset: w.cluster.Clientset, StateDir: w.stateDir, ServiceName: w.serviceName,
		Store: store, Logger: w.log, Team: team, Enforced: versions, Issuers: issuers,
		ApprovalWebhookFile: w.approvalWebhookFile, ReplicaName: w.podName,
		ClientSecrets: w.clientSecrets, Refresh: w.signInRefresh, Grace: w.signInGrace, MaxPerUser: w.maxSignIns,
		LoadSecret: func(ctx context.Context) ([]byte, error) {
			id, err := w.loadIdentity(ctx)
			return id.Secret, err
		},
	})
}

func (w *wiring) services(store *reload.Store) *controllers.ServiceController {
	return controllers.NewServiceController(&controllers.ServiceControllerConfig{
		Namespace: w.cluster.Namespace, Namespaces: w.serviceNamespaces, Clientset: w.cluster.Clientset, Store: store, Logger: w.log,
		ClusterDomain: string(w.clusterDomain), SearchList: localSearchList(),
	})
}

func (w *wiring) unknownKinds(store *reload.Store) *feed.Follower {
	source := feed.NewSource((*feed.Directory)(w.directory), w.cluster.Clientset, w.cluster.Namespace)
	return feed.NewUnknownKinds(string(w.labelKey), source, stateOf(store), w.log)
}

func (w *wiring) runtime(store *reload.Store, records *controllers.RecordController, sharing *controllers.Sharing,
	serving *latest.Value[report.Serving],
) *controllers.RuntimeController {
	return controllers.NewRuntimeController(&controllers.RuntimeControllerConfig{
		Namespace: w.cluster.Namespace, Clientset: w.cluster.Clientset, Directory: w.directory, Store: store, Logger: w.log,
		LabelSelector: w.labelKey.selector(configmap.Rules), Serving: serving, Audit: os.Stdout, LoadKeys: w.loadKeys, Records: records,
		Replica: w.podName, Instance: w.instance, SSHListen: w.sshListen, ProxyProtocolFrom: w.balancers,
		Sharing: sharing, WebListen: w.webListen, ForwardedForFrom: w.webProxies,
		PublicAddress: w.publicAddress, ServiceName: w.serviceName, NodeAddress: w.nodeAddress,
		HubPins: w.rules.HubPins, IdentityFiles: w.rules.IdentityFiles, InsecureAcceptAnyHostKey: w.rules.AcceptAnyHostKey,
		Limits: controllers.Limits(w.limits), PlainSSH: !w.fastLinks, LinkBuffer: int64(w.linkBuffer),
		ShutdownDelay: w.shutdownDelay, DrainTimeout: w.drainTimeout,
	})
}

func (w *wiring) loadKeys(ctx context.Context) (host, client []ssh.Signer, err error) {
	id, err := w.loadIdentity(ctx)
	return id.HostKeys, id.ClientKeys, err
}

// loadIdentity prefers --identity to the cluster's Secret. It loads the keys once, for all the parts that need them.
func (w *wiring) loadIdentity(ctx context.Context) (identity.Identity, error) {
	w.loading.Do(func() {
		if len(w.rules.IdentityFiles) > 0 {
			w.identity, w.identityErr = identity.FromFiles(w.rules.IdentityFiles)
			return
		}
		secrets := w.cluster.Clientset.CoreV1().Secrets(w.cluster.Namespace)
		w.identity, w.identityErr = replica.LoadIdentity(ctx, secrets, replica.SecretName(w.serviceName), w.log)
	})
	return w.identity, w.identityErr
}

func (w *wiring) discovery(store *reload.Store, sharing *controllers.Sharing, team *latest.Value[replica.Team],
	failures *latest.Value[[]configmap.Problem],
) *controllers.DiscoveryController {
	return controllers.NewDiscoveryController(&controllers.DiscoveryControllerConfig{
		Namespace: w.cluster.Namespace, Clientset: w.cluster.Clientset, Directory: w.directory, Store: store, Logger: w.log,
		LabelSelector: w.labelKey.selector(configmap.Service), Team: team, Failures: failures,
		ServiceName: w.serviceName, ImportNamespaces: w.importNamespaces, AdoptFerry: w.ferryCompat,
		Sharing: sharing, FirstImportPort: w.importPorts.First, LastImportPort: w.importPorts.Last, ReplicaName: w.podName,
	})
}

func (w *wiring) endpoints(updateIPs func([]string)) *controllers.EndpointWatcher {
	return controllers.NewEndpointWatcher(&controllers.EndpointWatcherConfig{
		Name: w.serviceName, Namespace: w.cluster.Namespace, Clientset: w.cluster.Clientset, SyncFunc: updateIPs, Logger: w.log,
	})
}

func (w *wiring) replica(store *reload.Store, serving *latest.Value[report.Serving], importFailures *latest.Value[[]configmap.Problem],
	issuers *latest.Value[[]report.Issuer], team *latest.Value[replica.Team], recordVersions *latest.Value[map[string]string],
) *replica.Replica {
	return replica.New(replica.Config{
		State: stateOf(store), Serving: serving, ImportFailures: importFailures, Issuers: issuers, Team: team, RecordVersions: recordVersions,
		Namespace: w.cluster.Namespace, Clientset: w.cluster.Clientset, Log: w.log,
		ServiceName: w.serviceName, PodName: w.podName, PodUID: types.UID(w.podUID), PodIPs: w.podIPs,
		Build: buildVersion(), Instance: w.instance, PublicAddress: w.publicAddress,
		Settings: w.settings(w.labelKey, w.cluster.Namespace, w.importNamespaces),
	})
}

func (w *wiring) policies(imports *controllers.DiscoveryController, team *latest.Value[replica.Team]) *controllers.NetworkPolicyController {
	return controllers.NewNetworkPolicyController(&controllers.NetworkPolicyControllerConfig{
		Namespace: w.cluster.Namespace, Clientset: w.cluster.Clientset, Discovery: imports, Team: team, Logger: w.log,
		ServiceName: w.serviceName, OpenPorts: portsOf(w.sshListen, w.webListen, w.adminListen),
		Namespaces: w.policyNamespaces, DefaultDenyNamespaces: w.defaultDeny, GatewayAPINamespace: w.gatewayAPI,
		IngressControllerNamespace: w.ingressController.Namespace, IngressControllerPods: w.ingressController.Selector,
	})
}

func (w *wiring) healthServer(store *reload.Store, ready func() error, serving *latest.Value[report.Serving],
	importFailures *latest.Value[[]configmap.Problem], team *latest.Value[replica.Team],
) part {
	state := stateOf(store)
	mux := health.Gateway{
		Build: buildVersion(), State: state, Ready: ready, Serving: serving, ImportFailures: importFailures, Team: team,
	}.Handler()
	if w.ferryCompat {
		health.ServeFerry(mux, ready, func(port uint16) bool {
			own := state.GatewayAddrs()
			return own.RulePorts[port] || own.ImportPorts[port]
		})
	}
	return func(ctx context.Context) error { return health.ListenAndServe(ctx, w.adminListen, mux, w.log) }
}

// controlServer answers postern who and postern disconnect. If its socket cannot be made, the gateway runs without it.
func (w *wiring) controlServer(open func() []controllers.Activity, disconnect control.DisconnectFunc) part {
	return func(ctx context.Context) error {
		listener, err := control.Listen(ctx, w.instance, w.rules.SocketDir)
		if err != nil {
			w.log.Error(err, "cannot make the control socket, so postern who will not see this gateway")
			return nil
		}
		dir := w.dir
		if dir != "" {
			dir, _ = filepath.Abs(dir)
		}
		list := func() control.Listing {
			return control.Listing{Instance: w.instance, Replica: w.podName, Dir: dir, Open: open()}
		}
		control.Serve(ctx, listener, list, disconnect)
		return nil
	}
}
