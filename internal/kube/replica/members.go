package replica

import (
	"cmp"
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/record"
	"github.com/postern-dev/postern/reload"
)

// An observation is a version of a Lease and the time when it was first seen. The age of a report is measured with this replica's
// clock, because the clocks of nodes may differ.
type observation struct {
	version string
	at      time.Time
	member  discovery.Replica
	// pod enforces the records up to recordsVersion.
	pod, recordsVersion string
	offers              []string
}

func (r *Replica) followMembers(ctx context.Context) {
	loop := reload.NewLoop()
	selector := labels.Set{report.Label: r.conf.ServiceName}.AsSelector()
	cache := listwatch.NewCache[*coordinationv1.Lease]("leases", r.leases, selector, r.conf.Log, loop.Kick)
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { cache.Run(ctx) })

	var seen map[string]observation
	loop.RunEvery(ctx, time.Second, func() {
		leases, err := cache.Objects()
		if err != nil { // no replica can renew during an outage, so none expires, and all ages restart afterwards
			seen = nil
			return
		}
		before, members, recordVersions := seen, []discovery.Replica{}, map[string]string{}
		seen = map[string]observation{}
		offers := map[string][]string{}
		for _, name := range listwatch.SortedNames(leases) {
			lease := leases[name]
			s := before[lease.Name]
			if s.at.IsZero() || s.version != lease.ResourceVersion {
				rep, _ := report.Decode(lease.Annotations[report.Annotation]) // an unreadable report lists no ports
				member := discovery.Replica{IPs: rep.IPs, Ports: rep.Ports, LeavingPorts: rep.LeavingPorts, PortLinks: rep.PortLinks}
				s = observation{lease.ResourceVersion, time.Now(), member, cmp.Or(rep.Pod, lease.Name), rep.Enforced[record.FeedName], nil}
				for _, peer := range rep.Peers {
					if peer.HasOffer {
						s.offers = append(s.offers, peer.Name)
					}
				}
			}
			seen[lease.Name] = s
			if time.Since(s.at) < report.Lifetime {
				members, recordVersions[s.pod] = append(members, s.member), s.recordsVersion
				offers[s.pod] = s.offers
			}
		}
		r.update(func() { r.members, r.offers = members, offers })
		r.conf.RecordVersions.Set(recordVersions)
	})
}
