package lint

import (
	"fmt"
	"slices"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// A PortConflict is a port or a socket that two ConfigMaps want for different targets. Only one can have it.
type PortConflict struct {
	ConfigMap, Rival string
	// Certain means that the Rival always has it. Otherwise that is whichever came first at the gateway.
	Certain bool
	// Port is 0 for a socket. Local is false for the port of another machine.
	Port  uint16
	Local bool

	key, format, what string // format takes what, and the Rival
}

// Problem returns the error in the ConfigMap.
func (c PortConflict) Problem() configmap.Problem {
	return configmap.Problem{ConfigMap: c.ConfigMap, Place: configmap.Place{Key: c.key}, Cause: fmt.Sprintf(c.format, c.what, c.Rival)}
}

// Reversed returns the conflict as the Rival has it. It is not for one that is Certain.
func (c PortConflict) Reversed() PortConflict {
	c.ConfigMap, c.Rival = c.Rival, c.ConfigMap
	return c
}

// PortConflicts returns each conflict once. Across includes their Problems.
func PortConflicts(c *catalog.Catalog) []PortConflict {
	return append(ruleConflicts(c), listenerConflicts(c)...)
}

// A listenPoint is a port or a socket, at the end of a route.
type listenPoint struct {
	route string
	on    address.Address // with no host
}

type binding struct {
	configMap, ruleID, host string
}

func (b binding) conflictsWith(other binding) bool {
	return b.ruleID != other.ruleID && (b.host == other.host || b.host == "" || other.host == "")
}

func ruleConflicts(c *catalog.Catalog) (conflicts []PortConflict) {
	bound := map[listenPoint][]binding{}
	check := func(configMap string, r rule.Rule, route rule.Route) {
		for _, on := range r.Bind.Addresses {
			where, mine := listenPoint{route.String(), address.Address{Port: on.Port, Path: on.Path}}, binding{configMap, r.ID(), on.Host}
			if i := slices.IndexFunc(bound[where], mine.conflictsWith); i >= 0 {
				conflicts = append(conflicts, PortConflict{
					ConfigMap: configMap, Rival: bound[where][i].configMap, Port: on.Port, Local: len(route) == 0,
					key: rule.TunnelKey, format: "two rules listen on %s: this one, and one in %s", what: r.Bind.String(),
				})
			}
			bound[where] = append(bound[where], mine)
		}
	}
	for _, item := range c.Items {
		for _, r := range item.Rules {
			for _, route := range r.Bind.Routes {
				check(item.Name, r, route)
			}
		}
	}
	return conflicts
}

// listenerConflicts are those of the links whose exporter dials, and listens on the import's targetPort. Imports that belong to no link
// may share a port.
func listenerConflicts(c *catalog.Catalog) (conflicts []PortConflict) {
	type linkPort struct {
		link string
		port uint16
	}
	rules, listens := map[uint16]string{}, map[linkPort]bool{}
	for _, item := range c.Items {
		for _, port := range rulePorts(item) {
			rules[port] = item.Name
		}
		for _, port := range listenPorts(item) {
			listens[linkPort{c.LinkOf(item.Name), port}] = true
		}
	}
	first := map[uint16]string{}
	for _, item := range c.Items {
		link := c.LinkOf(item.Name)
		if item.Import == nil || link == "" {
			continue
		}
		for _, port := range item.Import.Ports {
			target := port.TargetPort
			conflict := PortConflict{ConfigMap: item.Name, Port: target, Local: true, key: imports.PortsKey, what: fmt.Sprint(target)}
			switch {
			case rules[target] != "" && listens[linkPort{link, target}] && c.LinkOf(rules[target]) != link:
				conflict.Rival, conflict.Certain = rules[target], true
				conflict.format = "the link's peer cannot listen on targetPort %s, because a rule in %s has it (undo the link, and make it again)"
			case rules[target] != "":
			case first[target] == "":
				first[target] = item.Name
			case c.LinkOf(first[target]) != link:
				conflict.Rival = first[target]
				conflict.format = "two links use targetPort %s: this one, and that of %s (undo one, and make it again)"
			}
			if conflict.Rival != "" {
				conflicts = append(conflicts, conflict)
			}
		}
	}
	return conflicts
}

// rulePorts returns the gateway's own ports on which an item's rules listen.
func rulePorts(item catalog.Item) (ports []uint16) {
	for _, r := range item.Rules {
		for _, on := range r.Bind.Local() {
			if on.Path == "" {
				ports = append(ports, on.Port)
			}
		}
	}
	return ports
}

// listenPorts returns the ports that an item grants one by one.
func listenPorts(item catalog.Item) (ports []uint16) {
	for _, entry := range item.Entries {
		for _, pattern := range entry.Listen {
			if port := pattern.OnlyPort(); port != 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// InImportPorts warns of the fixed ports that lie in the range from which the gateway chooses for imports from peers, if there are any.
func InImportPorts(c *catalog.Catalog, chosen imports.PortRange) (warnings []configmap.Problem) {
	if c.ImportSources().Imports == nil {
		return nil
	}
	for _, item := range c.Items {
		key, ports, effect := rule.TunnelKey, rulePorts(item), "it fails if an import from a peer has that port first"
		if item.Entries != nil {
			key, ports, effect = access.AllowsKey, listenPorts(item), "nobody can listen there once an import has it"
		} else if item.Import != nil {
			key = imports.PortsKey
			for _, port := range item.Import.Ports {
				ports = append(ports, port.TargetPort)
			}
		}
		if i := slices.IndexFunc(ports, func(port uint16) bool { return chosen.First <= port && port <= chosen.Last }); i >= 0 {
			warnings = append(warnings, configmap.Problem{ConfigMap: item.Name, Place: configmap.Place{Key: key}, Warning: true, Cause: fmt.Sprintf(
				"port %d is among the --import-ports %s, so %s (choose a port outside them)", ports[i], chosen, effect)})
		}
	}
	return warnings
}
