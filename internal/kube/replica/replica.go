// Package replica is one gateway among others: it reports in a Lease, reads the
// reports of all, takes part in the election, and loads the keys that they share.
// Nothing here can delay enforcement or traffic.
package replica

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/reload"
)

const (
	requestTimeout = 5 * time.Second
	// The last writes must not hold up an exit for long when the API server is away.
	farewellTimeout = 4 * time.Second
)

// Config configures a Replica.
type Config struct {
	Clientset   kubernetes.Interface
	Namespace   string
	ServiceName string

	PodName string
	PodUID  types.UID    // if set, the Lease goes with the pod
	PodIPs  []netip.Addr // if set, imports are ready only where they are served

	// For the report.
	Build, Instance, PublicAddress string
	Settings                       configmap.Settings

	// What the replica reports.
	State          *enforce.State
	Serving        *latest.Value[report.Serving]
	ImportFailures *latest.Value[[]configmap.Problem]
	// Team gets what it learns of all replicas.
	Team *latest.Value[Team]

	Log logr.Logger
}

// A Replica reports this process's state, and follows that of the others.
type Replica struct {
	conf      Config
	leases    typedcoordinationv1.LeaseInterface
	news      *reload.Loop // of this replica, for its report
	faultNews *reload.Loop
	versions  versionReporter

	mu      sync.Mutex // guards the fields below, and orders the changes of the Team
	leading bool
	members []Member // nil until the reports were read
}

// New returns a Replica, and marks it as a follower until it leads.
func New(conf Config) *Replica {
	r := &Replica{conf: conf, leases: conf.Clientset.CoordinationV1().Leases(conf.Namespace), news: reload.NewLoop(), faultNews: reload.NewLoop()}
	r.update(func() {})
	conf.State.Wake(r.news, r.faultNews)
	conf.Serving.Wake(r.news)
	conf.ImportFailures.Wake(r.news, r.faultNews)
	conf.Team.Wake(r.faultNews)
	return r
}

// Run returns once ctx has ended and the replica has signed off.
func (r *Replica) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	wg.Go(func() { r.keepReporting(ctx) })
	wg.Go(func() { r.followMembers(ctx) })
	wg.Go(func() { r.recordEvents(ctx) })
	election := Election{
		Clientset: r.conf.Clientset, Service: types.NamespacedName{Namespace: r.conf.Namespace, Name: r.conf.ServiceName}, PodName: r.conf.PodName, Log: r.conf.Log,
		Changed: func(leading bool) {
			r.update(func() { r.leading = leading })
			r.news.Kick()
		},
	}
	return election.Run(ctx)
}

func (r *Replica) update(edit func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit()
	byReports := len(r.conf.PodIPs) > 0
	// A leader that has yet to read the reports would mark every address not ready.
	r.conf.Team.Set(Team{Follower: !r.leading || byReports && r.members == nil, ByReports: byReports, Members: r.members})
}

func farewell(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
}
