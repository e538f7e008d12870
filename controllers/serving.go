package controllers

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/identity"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/retry"
	"github.com/postern-dev/postern/internal/sessions"
)

// followServing publishes what the gateway serves, for the replica's report.
func (r *RuntimeController) followServing(ctx context.Context) {
	// A link that stays down stops counting as usable without any event.
	r.changed.RunEvery(ctx, time.Second, func() {
		began := time.Now()
		r.conf.Serving.Set(r.nowServing())
		retry.Sleep(ctx, 4*time.Since(began)) // with many rules, leave most of the time to them
	})
}

func (r *RuntimeController) nowServing() report.Serving {
	rules := r.tunnels.Status()
	now := report.Serving{Ports: rules.Ports, Failures: slices.Concat(rules.Failures, r.refusedRules.Get()), PortLinks: r.broker.PortLinks()}
	maps.Copy(now.PortLinks, rules.PortLinks)
	now.HostKeys, now.ClientKeys = identity.PublicLines(r.conf.HostKeys), identity.PublicLines(r.conf.ClientKeys)
	staying, leaving := r.broker.Ports()
	now.Ports, leaving = append(now.Ports, staying...), append(leaving, rules.LeavingPorts...)
	if r.leaving.Load() {
		now.Ports, leaving = nil, append(leaving, now.Ports...)
	}
	now.Ports = slices.Compact(slices.Sorted(slices.Values(now.Ports)))
	now.LeavingPorts = slices.Compact(slices.Sorted(slices.Values(leaving)))

	sites, siteLinks := r.sites.Status()
	for _, site := range sites {
		now.Peers = append(now.Peers, report.Peer(site))
	}

	up := 0
	for _, link := range append(rules.Links, siteLinks...) {
		now.Links = append(now.Links, report.Link(link))
		if link.Up {
			up++
		}
	}
	metrics.Links.WithLabelValues("up").Set(float64(up))
	metrics.Links.WithLabelValues("down").Set(float64(len(now.Links) - up))
	return now
}

// An Activity is a login, a reverse listener or a stream. Its fields are those that postern who
// prints: ID, Type, User, Key, Source, Action, Target, ConfigMap, Since, Sent and Received.
type Activity = sessions.Open

// Open lists what is open now, oldest first.
func (r *RuntimeController) Open() []Activity { return r.open.Open() }

// Disconnect closes the Activity with an ID, and revokes nothing. The audit log records the cut with its author, who must be named,
// and the reason, which may be empty.
func (r *RuntimeController) Disconnect(id uint64, author, reason string) error {
	if author == "" {
		return errors.New("the author is not named")
	}
	return r.open.Disconnect(id, author, reason)
}
