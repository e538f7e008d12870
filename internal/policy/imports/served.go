package imports

import (
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/policy/address"
)

// A Forward is a port of the gateway that leads to a target at a peer.
type Forward struct {
	ConfigMap, Peer string
	Port            uint16
	Target          address.Address
}

// Served is what Mirrors come to with the ports that they have.
type Served struct {
	Imports  []discovery.Import
	Forwards []Forward
	Waiting  map[types.NamespacedName]Waiting
}

// Waiting describes a Mirror that lacks a port.
type Waiting struct {
	ConfigMap string
	// LacksAll means that its Service must stay although it has no port, because deleting it would lose its ClusterIP.
	LacksAll bool
}

// Serve leaves out the ports that the leader has yet to choose.
func (l Ledger) Serve(mirrors []Mirror) Served {
	served := Served{Waiting: map[types.NamespacedName]Waiting{}}
	for _, m := range mirrors {
		if !m.Headless {
			served.Imports = append(served.Imports, served.forward(l, m))
			continue
		}
		headless := discovery.Import{ConfigMap: m.ConfigMap, Service: m.Service, FromPeer: true, Headless: true}
		for _, port := range m.Ports {
			headless.Ports = append(headless.Ports, discovery.Port{Name: port.Name, Port: port.Number, TargetPort: port.Number})
		}
		for _, member := range m.Members {
			headless.Members = append(headless.Members,
				discovery.Member{Hostname: member.Pod.Name, Ready: member.Pod.Ready, Import: served.forward(l, member)})
		}
		served.Imports = append(served.Imports, headless)
	}
	return served
}

func (s *Served) forward(l Ledger, m Mirror) discovery.Import {
	imported := discovery.Import{ConfigMap: m.ConfigMap, Service: m.Service, FromPeer: true}
	host, absolute := strings.CutSuffix(m.Host, ".") // the parsers have made it canonical
	for _, port := range m.Ports {
		target := address.Address{Host: host, Port: port.Number, Absolute: absolute}
		if own := l.PortOf(m, port.Number); own != 0 {
			imported.Ports = append(imported.Ports, discovery.Port{Name: port.Name, Port: port.Number, TargetPort: own})
			s.Forwards = append(s.Forwards, Forward{m.ConfigMap, m.Peer, own, target})
		}
	}
	if len(imported.Ports) < len(m.Ports) {
		s.Waiting[m.Service] = Waiting{m.ConfigMap, imported.Ports == nil}
	}
	return imported
}
