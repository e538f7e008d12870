package controllers

// This file is the part of the DiscoveryController that is about imports from peers. Every replica derives the same Services and ports
// from the ConfigMaps and from what is stored. A replica that is linked to a peer stores its offer, and the leader stores the ports.

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/apply"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/kube/replica"
	"github.com/postern-dev/postern/internal/kube/sharing"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/retry"
)

// peerImports is the state of the imports from peers at one moment. Its fields are replaced, and never changed in place.
type peerImports struct {
	imports []*imports.FromPeer
	stored  sharing.Stored
	stale   error           // why stored may be out of date
	ports   map[uint16]bool // those of stored that are in use or resting

	// recorded are the Services of the ConfigMaps that cannot be read, and recordedPorts their ports.
	recorded      map[types.NamespacedName]bool
	recordedPorts map[uint16]bool

	mirrors []imports.Mirror
	served  imports.Served
}

// known reports whether it is known which Services the imports ask for.
func (p peerImports) known() bool { return p.stale == nil || len(p.imports) == 0 }

func (p peerImports) portless() map[types.NamespacedName]bool {
	names := map[types.NamespacedName]bool{}
	for name, waiting := range p.served.Waiting {
		if waiting.LacksAll {
			names[name] = true
		}
	}
	return names
}

func (p peerImports) peers() map[string]bool {
	peers := map[string]bool{}
	for _, imported := range p.imports {
		peers[imported.Peer] = true
	}
	return peers
}

// startGrace is how long a replica that has just started may take to link to its peers.
const startGrace = 5 * time.Second

// spareUnserved drops the jobs that would mark the endpoints of an import from a peer as not ready. Right after a start that is
// usually undone a moment later, at the cost of two writes for each Service.
func spareUnserved(jobs apply.Jobs, objects []discovery.Objects, view apply.ImportsView) {
	isReady := func(e discoveryv1.Endpoint) bool { return *e.Conditions.Ready }
	served := func(slice *discoveryv1.EndpointSlice) bool { return slices.ContainsFunc(slice.Endpoints, isReady) }
	for _, o := range objects {
		if name := listwatch.NameOf(o.Service); o.FromPeer && view.ClusterIPs(name) != nil && !slices.ContainsFunc(o.Slices, served) {
			delete(jobs, name)
		}
	}
}

// failure is only a warning for an import with a *, whose other Services work.
func (p peerImports) failure(configMap string, name types.NamespacedName, err error) configmap.Problem {
	failure := configmap.Problem{ConfigMap: configMap, Cause: err.Error()}
	if i := slices.IndexFunc(p.imports, func(f *imports.FromPeer) bool { return f.ConfigMap == configMap }); i >= 0 {
		failure.Path, failure.Warning = name.String(), !p.imports[i].Exact()
	}
	return failure
}

// derivePeerImports brings s.fromPeers up to date. The caller holds s.mu.
func (s *DiscoveryController) derivePeerImports() {
	if s.store == nil {
		return
	}
	was := s.fromPeers
	now := peerImports{recorded: map[types.NamespacedName]bool{}, recordedPorts: map[uint16]bool{}}
	taken := map[types.NamespacedName]string{}
	for _, imported := range s.ownImports() {
		taken[imported.Service] = imported.ConfigMap
		if imported.FromPeer {
			now.recorded[imported.Service] = true
			for _, port := range imported.TargetPorts() {
				now.recordedPorts[port.TargetPort] = true
			}
		}
	}
	for _, item := range s.imports.InForce {
		if item.fromPeer != nil {
			now.imports = append(now.imports, item.fromPeer)
		}
	}

	// If somebody deletes a Lease, what it said stays in force until it has been written again.
	now.stored, now.stale = s.store.Read(was.stored)
	if !now.stored.HasPorts {
		now.stored.Ports = was.stored.Ports
	}
	for peer := range now.peers() {
		if offer, known := was.stored.Offers[peer]; known && now.stored.WriterOf(peer) == "" {
			now.stored.Offers[peer] = offer
		}
	}

	sources := imports.Sources{Imports: now.imports, Offers: now.stored.Offers, Taken: taken, Ports: now.stored.Ports}
	now.mirrors, _ = sources.Mirrors() // postern status derives what was skipped by itself
	now.served, now.ports = now.stored.Ports.Serve(now.mirrors), now.stored.Ports.Ports()
	s.fromPeers = now
	s.sharing.ports.Set(peerPorts{now.served.Forwards, now.ports})
	s.storeLoop.Kick()
}

// followStore derives the imports again if a Lease has changed.
func (s *DiscoveryController) followStore() {
	s.mu.Lock()
	was := s.fromPeers
	s.mu.Unlock()
	if stored, stale := s.store.Read(was.stored); stale != nil || was.stale != nil || !stored.SameAs(was.stored) {
		s.change(s.derivePeerImports)
	}
}

// keepStoring writes offers and ports until ctx ends.
func (s *DiscoveryController) keepStoring(ctx context.Context) {
	const period = 5 * time.Second // for ports that have rested, and writers that have gone
	var backoff retry.Backoff
	s.storeLoop.RunEvery(ctx, period, func() {
		if s.state.WaitSynced(ctx) != nil {
			return
		}
		s.mu.Lock()
		now, someUnreadable := s.fromPeers, s.someUnreadable()
		s.mu.Unlock()
		settled, err := s.storeOnce(ctx, now, someUnreadable)
		isRace := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || errors.Is(err, listwatch.ErrNotListed)
		if !isRace {
			s.storeFailures.Set(s.failuresOfStoring(now, settled, err))
		}
		if err == nil {
			backoff = retry.Backoff{}
		} else if len(now.imports) > 0 {
			time.AfterFunc(backoff.Next(), s.storeLoop.Kick)
		}
		if !settled && err == nil { // the next round must start from what was written
			s.followStore()
		}
	})
}

// storeOnce reports whether there was nothing to write.
func (s *DiscoveryController) storeOnce(ctx context.Context, now peerImports, someUnreadable bool) (settled bool, err error) {
	if now.stale != nil {
		return false, now.stale
	}
	team, wanted := s.team.Get(), now.peers()
	maps.DeleteFunc(s.offerWrites, func(peer string, _ *rate.Limiter) bool { return !wanted[peer] })
	settled = true
	for peer := range wanted {
		if offer, must := s.offerToStore(now.stored, team, peer); must && s.mayWriteOffer(peer) {
			settled, err = false, errors.Join(err, s.store.WriteOffer(ctx, now.stored, peer, offer, s.replicaName))
		}
	}
	if !s.mayChoosePorts() {
		return settled, err
	}
	constraints := imports.Constraints{Range: s.portRange, Busy: s.busyPorts(), Kept: now.recordedPorts}
	ports := now.stored.Ports.Assign(now.mirrors, constraints, time.Now())
	if !ports.Equal(now.stored.Ports) || !now.stored.HasPorts && len(now.ports) > 0 {
		return false, errors.Join(err, s.store.WritePorts(ctx, now.stored, ports))
	}
	if !someUnreadable {
		err = errors.Join(err, s.store.DeleteOffers(ctx, now.stored, wanted))
	}
	return settled, err
}

// mayChoosePorts is true for a leader that knows all the imports, and which ports their Services lead to.
func (s *DiscoveryController) mayChoosePorts() bool {
	behind := func(feed enforce.FeedStatus) bool { return feed.Kind == configmap.Service && feed.Trouble != nil }
	return !s.team.Get().Follower && s.objects.Listed() && !slices.ContainsFunc(s.state.Status(), behind)
}

func (s *DiscoveryController) busyPorts() map[uint16]bool {
	busy, own := s.objects.View().TargetPorts(), s.state.GatewayAddrs()
	maps.Copy(busy, own.RulePorts)
	maps.Copy(busy, own.ImportPorts)
	for _, member := range s.team.Get().Members {
		for _, port := range slices.Concat(member.Ports, member.LeavingPorts) {
			busy[port] = true
		}
	}
	return busy
}

// offerToStore leaves a peer's offer to the replica that stored it last, while that is linked. Two replicas may hear of a change at
// different times, and would otherwise undo each other's writes.
func (s *DiscoveryController) offerToStore(stored sharing.Stored, team replica.Team, peer string) (_ service.Offer, must bool) {
	was, known := stored.Offers[peer]
	writer := stored.WriterOf(peer)
	offer, linked := s.sharing.offers.Get()[peer]
	if !linked {
		return was, known && writer == ""
	}
	if writer != "" && writer != s.replicaName && slices.Contains(team.Offers[writer], peer) {
		return was, false
	}
	offer = offer.Keeping(was)
	return offer, writer == "" || !known || !bytes.Equal(offer.Encode(), was.Encode())
}

// mayWriteOffer keeps a peer that changes its offer all the time from flooding the API server.
func (s *DiscoveryController) mayWriteOffer(peer string) bool {
	const gap, burst = 200 * time.Millisecond, 10
	if s.offerWrites[peer] == nil {
		s.offerWrites[peer] = rate.NewLimiter(rate.Every(gap), burst)
	}
	allowed := s.offerWrites[peer].Allow()
	if !allowed {
		time.AfterFunc(gap, s.storeLoop.Kick)
	}
	return allowed
}

func (s *DiscoveryController) failuresOfStoring(now peerImports, settled bool, err error) (failures []configmap.Problem) {
	if err != nil {
		for _, imported := range now.imports {
			failures = append(failures, configmap.Problem{ConfigMap: imported.ConfigMap, Cause: err.Error()})
		}
		slices.SortFunc(failures, configmap.CompareProblems)
		return failures
	}
	if !settled || !s.mayChoosePorts() {
		return nil
	}
	for _, name := range listwatch.SortedNames(now.served.Waiting) {
		failures = append(failures, configmap.Problem{
			ConfigMap: now.served.Waiting[name].ConfigMap, Place: configmap.Place{Path: name.String()}, Cause: imports.NoPortCause(s.portRange),
		})
	}
	return failures
}
