// Package replica coordinates the replicas of a gateway: each writes its report to a Lease, reads all reports, takes part in the
// leader election, and loads the shared keys. Nothing here may delay enforcement or traffic, or import the data plane's servers.
package replica

import (
	"cmp"
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/reload"
)

const (
	requestTimeout = 5 * time.Second
	// The final writes must not delay the exit for long when the API server is unreachable.
	shutdownTimeout = 4 * time.Second
)

// Config configures a Replica.
type Config struct {
	Clientset   kubernetes.Interface
	Namespace   string
	ServiceName string

	PodName string
	PodUID  types.UID    // if set, the pod owns the Lease, which is then deleted with it
	PodIPs  []netip.Addr // if set, an import's endpoint is ready only on the replicas that serve its port

	// For the report.
	Build, Instance, PublicAddress string
	Settings                       configmap.Settings

	// What the replica reports.
	State          *enforce.State
	Serving        *latest.Value[report.Serving]
	ImportFailures *latest.Value[[]configmap.Problem]
	Issuers        *latest.Value[[]report.Issuer]
	// Team receives what this replica learns about all replicas.
	Team *latest.Value[Team]
	// RecordVersions receives the version of the records that each replica enforces. It changes too often to be part of the Team.
	RecordVersions *latest.Value[map[string]string]

	Log logr.Logger
}

// A Replica reports this process's state, and follows that of the others.
type Replica struct {
	conf       Config
	leases     typedcoordinationv1.LeaseInterface
	reportLoop *reload.Loop
	eventLoop  *reload.Loop
	versions   versionReporter

	mu      sync.Mutex // guards the fields below, and orders the changes of the Team
	leading bool
	members []discovery.Replica // nil until the reports were read
	offers  map[string][]string
}

// New returns a Replica, and marks it as a follower until it leads.
func New(conf Config) *Replica {
	conf.RecordVersions = cmp.Or(conf.RecordVersions, new(latest.Value[map[string]string]))
	leases := conf.Clientset.CoordinationV1().Leases(conf.Namespace)
	r := &Replica{conf: conf, leases: leases, reportLoop: reload.NewLoop(), eventLoop: reload.NewLoop()}
	r.update(func() {})
	conf.State.Wake(r.reportLoop, r.eventLoop)
	conf.Serving.Wake(r.reportLoop)
	conf.Issuers.Wake(r.reportLoop)
	conf.ImportFailures.Wake(r.reportLoop, r.eventLoop)
	conf.Team.Wake(r.eventLoop)
	return r
}

// Run returns once ctx has ended and the replica has released its Leases.
func (r *Replica) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	wg.Go(func() { r.keepReporting(ctx) })
	wg.Go(func() { r.followMembers(ctx) })
	wg.Go(func() { r.recordEvents(ctx) })
	election := Election{
		Clientset: r.conf.Clientset, Service: types.NamespacedName{Namespace: r.conf.Namespace, Name: r.conf.ServiceName},
		PodName: r.conf.PodName, Log: r.conf.Log,
		Changed: func(leading bool) {
			r.update(func() { r.leading = leading })
			r.reportLoop.Kick()
		},
	}
	return election.Run(ctx)
}

func (r *Replica) update(edit func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit()
	byReports := len(r.conf.PodIPs) > 0
	// A leader acts as a follower until it has read the reports, or it would mark every address as not ready.
	r.conf.Team.Set(Team{Follower: !r.leading || byReports && r.members == nil, ByReports: byReports, Members: r.members, Offers: r.offers})
}

func shutdownContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
}
