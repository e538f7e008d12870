// Package ownservice derives, from a gateway's own Service, the addresses that lead to the gateway. It must not import a Kubernetes
// client.
package ownservice

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/access"
)

// PublicAddress returns where a Service's SSH port is reached from outside the cluster, or "".
func PublicAddress(service *corev1.Service, nodeAddress string) string {
	if len(service.Spec.Ports) == 0 {
		return ""
	}
	named := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.Name == "ssh" })
	port := service.Spec.Ports[max(named, 0)]
	join := func(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if host := cmp.Or(ingress.Hostname, ingress.IP); host != "" {
			return join(host, port.Port)
		}
	}
	switch {
	case len(service.Spec.ExternalIPs) > 0:
		return join(service.Spec.ExternalIPs[0], port.Port)
	case port.NodePort != 0 && nodeAddress != "":
		return join(nodeAddress, port.NodePort)
	}
	return ""
}

// Hosts maps host names to their addresses.
type Hosts map[string][]netip.Addr

// Addresses returns every address and node port that leads to a Service.
func Addresses(service *corev1.Service, balancers Hosts) access.ServiceAddresses {
	external := parseAddresses(service.Spec.ExternalIPs...)
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		external = slices.Concat(external, parseAddresses(ingress.IP), balancers[ingress.Hostname])
	}
	addresses := access.ServiceAddresses{ClusterIPs: parseAddresses(service.Spec.ClusterIPs...)}
	for _, port := range service.Spec.Ports {
		for _, ip := range external {
			addresses.External = append(addresses.External, netip.AddrPortFrom(ip.Unmap(), uint16(port.Port)))
		}
		if port.NodePort != 0 {
			addresses.NodePorts = append(addresses.NodePorts, uint16(port.NodePort))
		}
	}
	slices.SortFunc(addresses.External, netip.AddrPort.Compare) // DNS rotates its answers
	return addresses
}

// parseAddresses skips texts that are not addresses, such as the "None" of a headless Service.
func parseAddresses(texts ...string) []netip.Addr {
	var ips []netip.Addr
	for _, text := range texts {
		if ip, err := netip.ParseAddr(text); err == nil {
			ips = append(ips, ip.Unmap())
		}
	}
	return ips
}
