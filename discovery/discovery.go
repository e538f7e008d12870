// Package discovery turns imports and the gateway's addresses into Services and
// EndpointSlices. It is pure: it imports no client, and the same input gives the
// same objects in the same order.
package discovery

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
)

// An Import is what one ConfigMap asks for.
type Import struct {
	ConfigMap string
	Service   types.NamespacedName
	Ports     []Port

	// Link, if set, is the ID of the link whose rule must be what serves the ports.
	Link string
	// FromPeer marks an import whose name a peer may have chosen. It never takes over a Service that exists.
	FromPeer bool
	// Headless makes the Service a headless one, whose endpoints are the ClusterIPs of its Members.
	Headless bool
	Members  []Member
}

// A Member is an endpoint of a headless import.
type Member struct {
	Hostname string // or ""
	Ready    bool
	// Import is the Service that leads to the member's pod.
	Import Import
}

// TargetPorts returns the ports of the Service and of its members that lead to the gateway.
func (i Import) TargetPorts() (ports []Port) {
	if !i.Headless {
		return i.Ports
	}
	for _, member := range i.Members {
		ports = append(ports, member.Import.Ports...)
	}
	return ports
}

// A Port maps a TCP port of a Service to a port of the gateway.
type Port struct {
	Name       string `json:"name,omitempty"`
	Port       uint16 `json:"port"`
	TargetPort uint16 `json:"targetPort"`
}

// Clash says why two ports cannot be in one Service, or returns "".
func (p Port) Clash(other Port) string {
	switch {
	case p.Port == other.Port:
		return fmt.Sprintf("port %d is taken", p.Port)
	case p.Name == "" || other.Name == "":
		return fmt.Sprintf("ports %d and %d both need a name to share the Service", p.Port, other.Port)
	case p.Name == other.Name:
		return fmt.Sprintf("the name %s of port %d is taken", p.Name, p.Port)
	}
	return ""
}

// A Gateway is the gateway that imported Services point to.
type Gateway struct {
	// Service is the gateway's own Service. Its name is in the labels of every generated object.
	Service types.NamespacedName
	// IPs are the addresses of the replicas that are ready.
	IPs []netip.Addr
	// ByReports makes an address ready only for the ports that Replicas list.
	ByReports bool
	Replicas  []Replica
	// PeerPorts are those that were chosen for imports from peers. No other import gets endpoints on one.
	PeerPorts map[uint16]bool
	// ClusterIPs returns those of a generated Service, if it exists. Headless imports need it.
	ClusterIPs func(types.NamespacedName) []netip.Addr
}

// A Replica lists the ports that one replica serves. Both lists are sorted.
type Replica struct {
	IPs   []netip.Addr
	Ports []uint16
	// LeavingPorts are still served, but will close soon.
	LeavingPorts []uint16
	// PortLinks has the ports that the rule of a link asks for, each with the links whose rule has it.
	PortLinks map[uint16][]string
}

// Objects are a Service and its EndpointSlices.
type Objects struct {
	Service    *corev1.Service
	Slices     []*discoveryv1.EndpointSlice
	ConfigMaps []string // that contribute to the Service
	FromPeer   bool
}

// A Conflict is a port that was left out, or that gets no endpoints.
type Conflict struct {
	ConfigMap string
	Cause     string
}

// Build returns the objects of each Service. Where ports clash, the ConfigMap whose
// name sorts first wins.
func Build(gateway Gateway, imports []Import) ([]Objects, []Conflict) {
	imports = slices.SortedFunc(slices.Values(imports), func(a, b Import) int {
		return cmp.Or(cmp.Compare(a.Service.Namespace, b.Service.Namespace), cmp.Compare(a.Service.Name, b.Service.Name),
			cmp.Compare(a.ConfigMap, b.ConfigMap))
	})
	var all []Objects
	links := linksByPort(imports)
	conflicts := gateway.lostPorts(imports, links)
	for len(imports) > 0 {
		n := 1
		for n < len(imports) && imports[n].Service == imports[0].Service {
			n++
		}
		m := merge(imports[:n])
		conflicts = append(conflicts, m.conflicts...)
		if len(m.ports) > 0 {
			all = append(all, gateway.objects(imports[0], m, links))
		}
		for _, member := range imports[0].Members {
			if len(member.Import.Ports) > 0 {
				all = append(all, gateway.objects(member.Import, merge([]Import{member.Import}), links))
			}
		}
		imports = imports[n:]
	}
	return all, conflicts
}

// merged is the imports of one Service.
type merged struct {
	ports       []Port
	owners      []string // of each of ports
	links       map[Port]string
	byConfigMap map[string][]Port
	conflicts   []Conflict
}

func merge(imports []Import) merged {
	m := merged{byConfigMap: map[string][]Port{}, links: map[Port]string{}}
	for _, imported := range imports {
		for _, port := range imported.Ports {
			i := slices.IndexFunc(m.ports, func(taken Port) bool { return port.Clash(taken) != "" })
			if i < 0 {
				m.ports, m.owners = append(m.ports, port), append(m.owners, imported.ConfigMap)
				m.links[port] = imported.Link
			} else if m.ports[i] != port {
				cause := fmt.Sprintf("in Service %s, %s; %s wins, as its name sorts first", imported.Service, port.Clash(m.ports[i]), m.owners[i])
				m.conflicts = append(m.conflicts, Conflict{imported.ConfigMap, cause})
				continue
			}
			m.byConfigMap[imported.ConfigMap] = append(m.byConfigMap[imported.ConfigMap], port)
		}
	}
	slices.SortFunc(m.ports, func(a, b Port) int { return cmp.Compare(a.Port, b.Port) })
	return m
}

// readiness returns the addresses for a port of the gateway, and which are ready.
func (g Gateway) readiness(use portUse) map[netip.Addr]bool {
	port := use.port
	if use.takenByPeer {
		g.ByReports, g.Replicas = true, nil
	}
	ready := make(map[netip.Addr]bool, len(g.IPs))
	for _, ip := range g.IPs {
		ready[ip] = !g.ByReports && !slices.ContainsFunc(g.Replicas, use.isLostAt)
	}
	if !g.ByReports {
		return ready
	}
	served := false
	var lastResort []netip.Addr
	for _, replica := range g.Replicas {
		if use.isLostAt(replica) {
			continue
		}
		_, stays := slices.BinarySearch(replica.Ports, port)
		_, leaves := slices.BinarySearch(replica.LeavingPorts, port)
		for _, ip := range replica.IPs {
			if stays && slices.Contains(g.IPs, ip) {
				ready[ip], served = true, true
			} else if stays || leaves {
				lastResort = append(lastResort, ip)
			}
		}
	}
	// A tunnel on a draining replica keeps serving until its peer has moved to another replica.
	for _, ip := range lastResort {
		if !served {
			ready[ip] = true
		}
	}
	return ready
}
