package controllers

import (
	"context"
	"maps"
	"slices"

	"github.com/postern-dev/postern/internal/dataplane/tunnel"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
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

// runTunnels runs the ports of the imports from peers, and the rules. A rule gets none of those ports, because the import's Service would
// then lead to the rule's target. The caller holds rulesMu.
func (r *RuntimeController) runTunnels() {
	ports := r.conf.Sharing.ports.Get()
	var wanted []tunnel.Wanted
	var refused []configmap.Problem
	for _, w := range r.rules {
		if !slices.ContainsFunc(w.Rule.Bind.Local(), func(on address.Address) bool { return ports.chosen[on.Port] }) {
			wanted = append(wanted, w)
			continue
		}
		problem := configmap.Problem{
			ConfigMap: w.ConfigMap, Place: configmap.Place{Key: rule.TunnelKey},
			Cause: w.Rule.Bind.String() + ": the gateway has chosen that port for an import from a peer (use one outside --import-ports)",
		}
		if !slices.Contains(r.refusedRules.Get(), problem) {
			r.conf.Logger.Error(nil, problem.String())
		}
		refused = append(refused, problem)
	}
	for _, forward := range ports.forwards {
		wanted = append(wanted, ruleFor(forward))
	}
	r.refusedRules.Set(refused)
	r.tunnels.Set(wanted)
}

func ruleFor(f imports.Forward) tunnel.Wanted {
	local := func(a address.Address) rule.End {
		return rule.End{Addresses: []address.Address{a}, Routes: []rule.Route{nil}}
	}
	return tunnel.Wanted{
		ConfigMap: f.ConfigMap, Rule: rule.Rule{Bind: local(address.Address{Port: f.Port}), Proxy: local(f.Target)}, Peer: f.Peer,
	}
}

// followSharing links to the peers, and serves the imports from them, until ctx ends.
func (r *RuntimeController) followSharing(ctx context.Context) {
	loop := reload.NewLoop()
	r.conf.Sharing.peers.Wake(loop)
	r.conf.Sharing.ports.Wake(loop)
	loop.Kick()
	loop.Run(ctx, func() {
		r.sites.SetPeers(r.conf.Sharing.peers.Get())
		r.rulesMu.Lock()
		defer r.rulesMu.Unlock()
		r.runTunnels()
	})
}
