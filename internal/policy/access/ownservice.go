package access

import (
	"net/netip"
	"slices"
)

// ServiceAddresses are where the gateway's own Service is reached. A stream to one
// would lead back into the gateway, from a pod's address that from= may trust.
type ServiceAddresses struct {
	ClusterIPs []netip.Addr
	// External are the load balancer's addresses and the external IPs. Each has its
	// port, as other Services or a node may have the same address.
	External []netip.AddrPort
	// NodePorts count at every address, as the gateway has no right to list Nodes.
	NodePorts []uint16
}

func (a ServiceAddresses) equal(b ServiceAddresses) bool {
	return slices.Equal(a.ClusterIPs, b.ClusterIPs) && slices.Equal(a.External, b.External) && slices.Equal(a.NodePorts, b.NodePorts)
}

// guard says why a target leads to the Service, or "".
func (a ServiceAddresses) guard(ip netip.Addr, port uint16) string {
	switch {
	case slices.Contains(a.ClusterIPs, ip) || slices.Contains(a.External, netip.AddrPortFrom(ip, port)):
		return "the gateway's own address"
	case slices.Contains(a.NodePorts, port):
		return "asked for at the gateway's own node port"
	}
	return ""
}
