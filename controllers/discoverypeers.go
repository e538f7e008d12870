package controllers

// This file is the part of the DiscoveryController that is about imports from peers. Every replica derives the same Services and ports
// from the ConfigMaps and from what is stored. A replica that is linked to a peer stores its offer, and the leader stores the ports.

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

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
	claimed map[uint16]bool // the ports of rules and of the other imports
	stored  sharing.Stored
	listed  bool  // stored has been read
	stale   error // why it may be out of date

	mirrors []imports.Mirror
	served  imports.Served
}

// known reports whether it is known which Services the imports ask for.
func (p peerImports) known() bool { return p.listed || len(p.imports) == 0 }

func (p peerImports) peers() map[string]bool {
	peers := map[string]bool{}
	for _, imported := range p.imports {
		if imported.Ports == nil { // the others need no offer
			peers[imported.Peer] = true
		}
	}
	return peers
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
	now := peerImports{claimed: map[uint16]bool{}}
	maps.Copy(now.claimed, s.state.GatewayAddrs().RulePorts)
	taken := map[types.NamespacedName]string{}
	for _, imported := range s.ownImports() {
		taken[imported.Service] = imported.ConfigMap
		for _, port := range imported.TargetPorts() {
			now.claimed[port.TargetPort] = true
		}
	}
	for _, item := range s.imports.InForce {
		if item.fromPeer != nil {
			now.imports = append(now.imports, item.fromPeer)
		}
	}

	// If somebody deletes a Lease, what it said stays in force until it has been written again.
	now.stored, now.listed, now.stale = s.store.Read(was.stored)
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
	now.served = now.stored.Ports.Serve(now.mirrors, now.claimed)
	s.fromPeers = now
	s.sharing.forwards.Set(now.served.Forwards)
	s.storeLoop.Kick()
}

// followRulePorts derives the imports again when a rule has claimed or freed a port.
func (s *DiscoveryController) followRulePorts(ctx context.Context) {
	var seen map[uint16]bool
	s.tableChanged.Run(ctx, func() {
		if ports := s.state.GatewayAddrs().RulePorts; !maps.Equal(ports, seen) {
			seen = ports
			s.change(s.derivePeerImports)
		}
	})
}

// keepStoring writes offers and ports until ctx ends.
func (s *DiscoveryController) keepStoring(ctx context.Context) {
	const period = 5 * time.Second // for ports that have rested, and writers that have gone
	var backoff retry.Backoff
	s.storeLoop.RunEvery(ctx, period, func() {
		s.mu.Lock()
		now, someUnreadable := s.fromPeers, s.someUnreadable()
		s.mu.Unlock()
		if s.state.Synced() != nil {
			return
		}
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
			s.change(s.derivePeerImports)
		}
	})
}

// storeOnce makes at most one write. It reports whether there was nothing to write.
func (s *DiscoveryController) storeOnce(ctx context.Context, now peerImports, someUnreadable bool) (settled bool, err error) {
	if now.stale != nil {
		return false, now.stale
	}
	team, wanted := s.team.Get(), now.peers()
	for peer, offer := range s.sharing.offers.Get() {
		if wanted[peer] && s.mustStore(now.stored, team, peer, offer) {
			err = errors.Join(err, s.store.WriteOffer(ctx, now.stored, peer, offer, s.replicaName))
			if err == nil {
				return false, nil
			}
		}
	}
	view := s.objects.View()
	if team.Follower || !view.Listed() {
		return true, err
	}
	busy := view.TargetPorts()
	for _, member := range team.Members {
		for _, port := range slices.Concat(member.Ports, member.LeavingPorts) {
			busy[port] = true
		}
	}
	ports := now.stored.Ports.Assign(now.mirrors, imports.Constraints{Range: s.portRange, Claimed: now.claimed, Busy: busy}, time.Now())
	if !ports.Equal(now.stored.Ports) || !now.stored.HasPorts && len(ports.Ports()) > 0 {
		return false, errors.Join(err, s.store.WritePorts(ctx, now.stored, ports))
	}
	if !someUnreadable {
		err = errors.Join(err, s.store.DeleteOffers(ctx, now.stored, wanted))
	}
	return true, err
}

// mustStore leaves a peer's offer to the replica that stored it last, while that is linked. Two replicas may hear of a change at
// different times, and would otherwise undo each other's writes.
func (s *DiscoveryController) mustStore(stored sharing.Stored, team replica.Team, peer string, offer service.Offer) bool {
	writer := stored.WriterOf(peer)
	if writer == "" {
		return true
	}
	mayWrite := writer == s.replicaName || !slices.Contains(team.Offers[writer], peer)
	return mayWrite && !reflect.DeepEqual(stored.Offers[peer], offer)
}

func (s *DiscoveryController) failuresOfStoring(now peerImports, settled bool, err error) (failures []configmap.Problem) {
	if err != nil {
		for _, imported := range now.imports {
			failures = append(failures, configmap.Problem{ConfigMap: imported.ConfigMap, Cause: err.Error()})
		}
		slices.SortFunc(failures, configmap.CompareProblems)
		return failures
	}
	if !settled || s.team.Get().Follower || !s.objects.View().Listed() {
		return nil
	}
	for _, name := range listwatch.SortedNames(now.served.Waiting) {
		failures = append(failures, configmap.Problem{
			ConfigMap: now.served.Waiting[name].ConfigMap, Place: configmap.Place{Path: name.String()}, Cause: imports.NoPortCause(s.portRange),
		})
	}
	return failures
}
