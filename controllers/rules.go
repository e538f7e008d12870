package controllers

import (
	"context"
	"maps"
	"slices"

	"github.com/postern-dev/postern/internal/dataplane/tunnel"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/rule"
	"github.com/postern-dev/postern/reload"
)

func (r *RuntimeController) setRules(byConfigMap map[string][]rule.Fragment, _ bool) {
	var wanted []tunnel.Wanted
	ports, sockets := map[uint16]bool{}, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(byConfigMap)) {
		for _, fragment := range byConfigMap[name] {
			wanted = append(wanted, tunnel.Wanted{ConfigMap: name, Rule: fragment.Rule, Link: fragment.Link})
			fragment.Rule.Claim(ports, sockets)
		}
	}
	// This comes first, so that a reverse listener on a rule's port is closed and the rule can bind.
	r.state.SetGatewayAddrs("rules", func(s *access.GatewayAddrs) { s.RulePorts, s.RuleSockets = ports, sockets })()
	r.rulesMu.Lock()
	defer r.rulesMu.Unlock()
	r.rules = wanted
	r.runTunnels()
}

// runTunnels runs the rules, and the ports of the imports from peers that no rule has claimed. The caller holds rulesMu.
func (r *RuntimeController) runTunnels() {
	wanted, claimed := slices.Clone(r.rules), r.state.GatewayAddrs().RulePorts
	for _, forward := range r.conf.Sharing.forwards.Get() {
		if !claimed[forward.Port] {
			wanted = append(wanted, tunnel.ToPeer(forward))
		}
	}
	r.tunnels.Set(wanted)
}

// followSharing links to the peers, and serves the imports from them, until ctx ends.
func (r *RuntimeController) followSharing(ctx context.Context) {
	loop := reload.NewLoop()
	r.conf.Sharing.peers.Wake(loop)
	r.conf.Sharing.forwards.Wake(loop)
	loop.Kick()
	loop.Run(ctx, func() {
		r.sites.SetPeers(r.conf.Sharing.peers.Get())
		r.rulesMu.Lock()
		defer r.rulesMu.Unlock()
		r.runTunnels()
	})
}
