package replica

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/reload"
)

// A sighting is a version of a Lease, and when it was first seen. Reports age by
// this replica's clock, as the clocks of nodes may differ.
type sighting struct {
	version string
	at      time.Time
	member  Member
}

func (r *Replica) followMembers(ctx context.Context) {
	loop := reload.NewLoop()
	cache := listwatch.NewCache[*coordinationv1.Lease]("leases", r.leases, labels.Set{report.Label: r.conf.ServiceName}.AsSelector(), r.conf.Log, loop.Kick)
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { cache.Run(ctx) })

	var seen map[string]sighting
	loop.RunEvery(ctx, time.Second, func() {
		leases, err := cache.Objects()
		if err != nil { // nobody could renew, so nobody expires, and all start afresh
			seen = nil
			return
		}
		before, members := seen, []Member{}
		seen = map[string]sighting{}
		for _, lease := range slices.SortedFunc(maps.Values(leases), func(a, b *coordinationv1.Lease) int { return cmp.Compare(a.Name, b.Name) }) {
			s := before[lease.Name]
			if s.at.IsZero() || s.version != lease.ResourceVersion {
				said, _ := report.Decode(lease.Annotations[report.Annotation]) // one that cannot be read serves nothing
				s = sighting{lease.ResourceVersion, time.Now(), Member{IPs: said.IPs, Ports: said.Ports, LeavingPorts: said.LeavingPorts}}
			}
			if seen[lease.Name] = s; time.Since(s.at) < report.Lifetime {
				members = append(members, s.member)
			}
		}
		r.update(func() { r.members = members })
	})
}
