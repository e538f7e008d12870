package controllers

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/apply"
	"github.com/postern-dev/postern/internal/kube/feed"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/kube/replica"
	"github.com/postern-dev/postern/internal/kube/sharing"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/reload"
)

// DiscoveryControllerConfig configures a DiscoveryController.
type DiscoveryControllerConfig struct {
	Namespace     string
	LabelSelector string
	Logger        logr.Logger
	Clientset     kubernetes.Interface

	Store *reload.Store
	// With a Directory and no Clientset, imports are checked and their ports are
	// guarded, but nothing is written.
	Directory *Directory

	// ServiceName is the name of the gateway's own Service. It distinguishes this gateway's objects from those of another. The
	// default is postern.
	ServiceName string
	// ImportNamespaces may get Services in addition to Namespace. "*" means all namespaces.
	ImportNamespaces []string
	// AdoptFerry takes over the Services that ferry's tunnel made.
	AdoptFerry bool

	// Sharing, if set, lets imports name a peer. Clientset must then be able to keep Leases in Namespace.
	Sharing *Sharing
	// FirstImportPort and LastImportPort are the range of ports that the gateway chooses from for those. The default is 20000 to 29999.
	FirstImportPort, LastImportPort uint16
	// ReplicaName distinguishes this replica from the others.
	ReplicaName string

	// Team says which replica writes, and Failures receives the imports that could not be written. Only postern run sets them. If
	// Team is nil, the controller always writes.
	Team     *latest.Value[replica.Team]
	Failures *latest.Value[[]configmap.Problem]
}

// A DiscoveryController creates a Service for ConfigMaps of the kind service, with EndpointSlices that point to the gateway. It
// writes no EndpointSlice before the first call of UpdateIPs.
type DiscoveryController struct {
	follower    *feed.Follower
	state       *enforce.State
	log         logr.Logger
	gateway     types.NamespacedName
	objects     *apply.Imports                // nil with no Clientset
	published   latest.Value[*importsInForce] // nil until they are known
	loop        *reload.Loop
	team        *latest.Value[replica.Team]
	teamChanged *reload.Loop
	failures    *latest.Value[[]configmap.Problem]

	// These are for the imports from peers. store is nil if there can be none.
	sharing                 *Sharing
	store                   *sharing.Store
	portRange               imports.PortRange
	graceEnd                time.Time
	replicaName             string
	storeLoop, storeChanged *reload.Loop
	offerWrites             map[string]*rate.Limiter // by peer; only storeLoop uses it
	storeFailures           latest.Value[[]configmap.Problem]

	mu        sync.Mutex // guards the fields below, and orders the updates of state
	imports   *feed.LastGood[anyImport]
	fromPeers peerImports
	recorded  []discovery.Import // recorded on Services, for ConfigMaps that have been invalid since the start
	synced    bool
	ips       []netip.Addr // nil before the first UpdateIPs
}

// An anyImport has one field set, or none for a ConfigMap that has never been valid.
type anyImport struct {
	own      *discovery.Import // it gives a name to ports of the gateway
	fromPeer *imports.FromPeer
}

type importsInForce struct {
	imports []discovery.Import
	// incomplete is set if a Service that records the imports of an invalid ConfigMap may be missing from the cache.
	incomplete bool
}

// NewDiscoveryController returns a controller, and makes the Store wait for it.
func NewDiscoveryController(conf *DiscoveryControllerConfig) *DiscoveryController {
	s := &DiscoveryController{
		state: stateOf(conf.Store), log: conf.Logger.WithValues("kind", configmap.Service), loop: reload.NewLoop(),
		gateway: types.NamespacedName{Namespace: conf.Namespace, Name: cmp.Or(conf.ServiceName, configmap.DefaultServiceName)},
		imports: feed.NewLastGood[anyImport](), teamChanged: reload.NewLoop(),
		team: cmp.Or(conf.Team, new(latest.Value[replica.Team])), failures: cmp.Or(conf.Failures, new(latest.Value[[]configmap.Problem])),
	}
	s.follower = feed.New(feed.Config{
		Kind: configmap.Service, Selector: conf.LabelSelector, State: s.state, Log: conf.Logger,
		Source: sourceOf(conf.Directory, conf.Clientset, conf.Namespace), Enforce: s.enforce,
		Parser: catalog.Parser{Settings: configmap.Settings{Namespace: conf.Namespace, ImportNamespaces: slices.Clone(conf.ImportNamespaces)}},
	})
	if conf.Clientset != nil {
		s.objects = apply.NewImports(apply.ImportsConfig{
			Clientset: conf.Clientset, Gateway: s.gateway, Namespaces: namespaceScope(conf.Namespace, conf.ImportNamespaces),
			AdoptFerry: conf.AdoptFerry, Log: s.log, Changed: s.loop.Kick,
		})
	}
	if conf.Clientset != nil && conf.Sharing != nil && conf.Namespace != "" {
		s.prepareSharing(conf)
	}
	s.team.Wake(s.teamChanged)
	return s
}

func (s *DiscoveryController) prepareSharing(conf *DiscoveryControllerConfig) {
	s.sharing, s.replicaName = conf.Sharing, cmp.Or(conf.ReplicaName, s.gateway.Name)
	s.portRange = cmp.Or(imports.PortRange{First: conf.FirstImportPort, Last: conf.LastImportPort}, imports.DefaultPorts)
	s.storeLoop, s.storeChanged, s.offerWrites = reload.NewLoop(), reload.NewLoop(), map[string]*rate.Limiter{}
	s.store = sharing.NewStore(conf.Clientset.CoordinationV1(), s.gateway, s.log, s.storeChanged.Kick)
	s.sharing.offers.Wake(s.storeLoop)
	s.team.Wake(s.storeLoop)
	s.storeFailures.Wake(s.loop)
}

// Run follows the ConfigMaps, and reconciles their objects, until ctx ends.
func (s *DiscoveryController) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.graceEnd = time.Now().Add(startGrace)
	defer time.AfterFunc(startGrace, s.loop.Kick).Stop()
	wg.Go(func() { s.teamChanged.Run(ctx, func() { s.change(func() {}) }) })
	if s.objects != nil && s.gateway.Namespace != "" {
		s.objects.Start(ctx, wg.Go)
		queue := apply.StartQueue(ctx, wg.Go, s.loop.Kick, func() bool { return !s.team.Get().Follower })
		wg.Go(func() { s.loop.Run(ctx, func() { s.reconcile(ctx, queue) }) })
	}
	if s.store != nil {
		wg.Go(func() { s.store.Run(ctx) })
		wg.Go(func() { s.storeChanged.Run(ctx, s.followStore) })
		wg.Go(func() { s.keepStoring(ctx) })
	}
	return s.follower.Run(ctx)
}

// Add imports a ConfigMap, whatever its labels, until Del is called or the source delivers one of that name. It is safe to call from
// any goroutine, even before Run.
func (s *DiscoveryController) Add(cm *corev1.ConfigMap) { s.follower.Add(catalog.DocumentOf(cm)) }

// Del undoes Add.
func (s *DiscoveryController) Del(cm *corev1.ConfigMap) { s.follower.Del(cm.Name) }

// UpdateIPs sets the addresses of the gateway's ready replicas, which may be none. It is safe to call from any goroutine, even
// before Run.
func (s *DiscoveryController) UpdateIPs(ips []string) {
	parsed := []netip.Addr{}
	for _, text := range ips {
		if ip, err := netip.ParseAddr(text); err != nil {
			s.log.Error(err, "ignoring an address of the gateway")
		} else {
			parsed = append(parsed, ip.Unmap())
		}
	}
	s.change(func() { s.ips = parsed })
}

func (s *DiscoveryController) enforce(batch feed.Batch) (problems feed.Problems) {
	s.change(func() {
		s.synced = true
		problems = s.imports.Apply(batch, func(item *catalog.Item) anyImport { return anyImport{item.Import, item.FromPeer} })
		s.derivePeerImports()
	})
	for name, item := range batch {
		if item.FromPeer != nil && s.store == nil {
			problems[name] = append(problems[name], configmap.Problem{
				ConfigMap: name, Place: configmap.Place{Key: imports.PeerKey},
				Cause: "only a gateway in a cluster can import from a peer (write a rule)",
			})
		}
	}
	return problems
}

// change applies an edit to access decisions at once, and schedules a reconciliation of the objects.
func (s *DiscoveryController) change(edit func()) {
	s.mu.Lock()
	edit()
	finish := s.guard()
	s.mu.Unlock()
	finish()
	s.loop.Kick()
}

// guard passes the imports' ports and the replicas' addresses to access decisions. The caller holds s.mu.
func (s *DiscoveryController) guard() (finish func()) {
	ports, replicas := map[uint16]bool{}, slices.Clone(s.ips)
	names := map[service.Name]bool{}
	for _, imported := range s.inForce() {
		names[service.Name(imported.Service)] = true
		for _, member := range imported.Members {
			names[service.Name(member.Import.Service)] = true
		}
		for _, port := range imported.TargetPorts() {
			ports[port.TargetPort] = true
		}
	}
	for _, member := range s.team.Get().Members {
		replicas = append(replicas, member.IPs...)
	}
	slices.SortFunc(replicas, netip.Addr.Compare)
	return s.state.SetGatewayAddrs("imports", func(own *access.GatewayAddrs) {
		own.Imports, own.ImportPorts, own.Replicas = names, ports, slices.Compact(replicas)
		own.PeerPorts = s.fromPeers.ports
	})
}

func (s *DiscoveryController) unreadable(configMap string) bool {
	imported, exists := s.imports.InForce[configMap]
	return exists && imported == anyImport{}
}

func (s *DiscoveryController) someUnreadable() bool {
	return slices.Contains(slices.Collect(maps.Values(s.imports.InForce)), anyImport{})
}

// ownImports are those that name no peer.
func (s *DiscoveryController) ownImports() []discovery.Import {
	all := slices.DeleteFunc(slices.Clone(s.recorded), func(i discovery.Import) bool { return !s.unreadable(i.ConfigMap) })
	for _, imported := range s.imports.InForce {
		if imported.own != nil {
			all = append(all, *imported.own)
		}
	}
	slices.SortFunc(all, func(a, b discovery.Import) int { return cmp.Compare(a.ConfigMap, b.ConfigMap) })
	return all
}

func (s *DiscoveryController) inForce() []discovery.Import {
	return append(s.ownImports(), s.fromPeers.served.Imports...)
}

// wantedImports are what the objects are built from.
type wantedImports struct {
	imports   []discovery.Import
	fromPeers peerImports
	ips       []netip.Addr
	known     bool // false while it is not known what the ConfigMaps ask for
}

func (s *DiscoveryController) wanted(view apply.ImportsView) wantedImports {
	finish := func() {}
	defer func() { finish() }()
	s.mu.Lock()
	defer s.mu.Unlock()
	someUnreadable := s.someUnreadable()
	s.recorded = nil
	if someUnreadable {
		s.recorded = view.Recorded()
		s.derivePeerImports()
		finish = s.guard()
	}
	wanted := wantedImports{s.inForce(), s.fromPeers, s.ips, s.synced && s.fromPeers.known()}
	if wanted.known && (!someUnreadable || view.Listed()) {
		s.published.Set(&importsInForce{imports: wanted.imports, incomplete: someUnreadable && !view.Current()})
	}
	return wanted
}

func (s *DiscoveryController) reconcile(ctx context.Context, queue *apply.Queue) {
	var objects []discovery.Objects
	var conflicts []discovery.Conflict
	var fromPeers peerImports
	failed := queue.Plan(ctx, func() apply.Jobs {
		view, team := s.objects.View(), s.team.Get()
		wanted := s.wanted(view)
		if !wanted.known || team.Follower {
			return nil
		}
		fromPeers = wanted.fromPeers
		gateway := discovery.Gateway{
			Service: s.gateway, IPs: wanted.ips, ByReports: team.ByReports, Replicas: team.Members, ClusterIPs: view.ClusterIPs,
			PeerPorts: fromPeers.ports,
		}
		objects, conflicts = discovery.Build(gateway, wanted.imports)
		jobs := view.Plan(objects, wanted.ips != nil)
		if time.Now().Before(s.graceEnd) {
			spareUnserved(jobs, objects, view)
		}
		view.Disconnect(jobs, fromPeers.portless())
		for _, imported := range wanted.imports {
			if imported.Headless && fromPeers.recorded[imported.Service] { // its members are not recorded
				delete(jobs, imported.Service)
			}
		}
		return jobs
	})
	s.report(objects, conflicts, fromPeers, failed)
}

// report logs each failure once, and publishes the failures for the replica's report.
func (s *DiscoveryController) report(objects []discovery.Objects, conflicts []discovery.Conflict, fromPeers peerImports,
	failed map[types.NamespacedName]error,
) {
	failures := slices.Clone(s.storeFailures.Get())
	for _, conflict := range conflicts {
		place := configmap.Place{Key: imports.PortsKey}
		failures = append(failures, configmap.Problem{ConfigMap: conflict.ConfigMap, Place: place, Cause: conflict.Cause})
	}
	for _, o := range objects {
		name := listwatch.NameOf(o.Service)
		for _, configMap := range o.ConfigMaps {
			if failed[name] != nil {
				failures = append(failures, fromPeers.failure(configMap, name, failed[name]))
			}
		}
		delete(failed, name)
	}
	for _, name := range listwatch.SortedNames(failed) {
		cause := "the Service is no longer imported, but cannot be deleted: " + failed[name].Error()
		failures = append(failures, configmap.Problem{ConfigMap: name.String(), Cause: cause})
	}
	before := s.failures.Get()
	for _, failure := range failures {
		if !slices.Contains(before, failure) {
			s.log.Error(nil, failure.String())
		}
	}
	s.failures.Set(failures)
}
