package discovery

import (
	"fmt"
	"slices"
)

// A link that is made of a rule and an import names a fixed port in both. Two such links may name the same one. The import of
// the one whose rule does not have the port would then lead to the other's backend.

// A portUse is one port of the gateway, as the import of one link uses it.
type portUse struct {
	port uint16
	link string // or "" for an import that takes whatever listens there
	// contested means that the import of another link uses the port too.
	contested bool
	// takenByPeer means that the port leads to a peer's Service, and the import is not that one's.
	takenByPeer bool
}

// portLinks has the links whose imports use each port.
type portLinks map[uint16][]string

func linksByPort(imports []Import) portLinks {
	links := portLinks{}
	for _, imported := range imports {
		for _, port := range imported.Ports {
			if imported.Link != "" && !slices.Contains(links[port.TargetPort], imported.Link) {
				links[port.TargetPort] = append(links[port.TargetPort], imported.Link)
			}
		}
	}
	return links
}

func (l portLinks) use(port uint16, link string) portUse {
	return portUse{port: port, link: link, contested: len(l[port]) > 1}
}

// isLostAt reports whether a replica serves the port, and may serve it for another link. A listener that does not say whose it is
// counts as the link's own, unless that is contested.
func (u portUse) isLostAt(r Replica) bool {
	holders, known := r.PortLinks[u.port]
	if u.link == "" || !known && !u.contested || slices.Contains(holders, u.link) {
		return false
	}
	return slices.Contains(r.Ports, u.port) || slices.Contains(r.LeavingPorts, u.port)
}

func (g Gateway) lostPorts(imports []Import, links portLinks) (conflicts []Conflict) {
	for _, imported := range imports {
		for _, port := range imported.Ports {
			if g.PeerPorts[port.TargetPort] && !imported.FromPeer {
				cause := fmt.Sprintf("the gateway has chosen targetPort %d for an import from a peer, so the Service %s gets no "+
					"endpoints there (use a port outside --import-ports)", port.TargetPort, imported.Service)
				conflicts = append(conflicts, Conflict{imported.ConfigMap, cause})
			} else if slices.ContainsFunc(g.Replicas, links.use(port.TargetPort, imported.Link).isLostAt) {
				cause := fmt.Sprintf("two rules claim targetPort %d, and it may lead to the other's backend, so the Service %s gets no "+
					"endpoints there (undo this link, and link again)", port.TargetPort, imported.Service)
				conflicts = append(conflicts, Conflict{imported.ConfigMap, cause})
			}
		}
	}
	return conflicts
}
