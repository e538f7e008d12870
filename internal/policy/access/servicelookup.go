package access

import (
	"cmp"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

// This file answers questions about the Services in a Table.

// LookupService returns nil for a Service that is not known.
func (t *Table) LookupService(name service.Name) *service.Service { return t.services.only(name) }

// exists reports whether a Service, or the pod of one, is known.
func (t *Table) exists(ref service.Ref) bool {
	return t.LookupService(ref.Service) != nil && (ref.Pod == "" || t.Resolve(ref) != nil)
}

// Services returns the known Services, by namespace and name.
func (t *Table) Services() []*service.Service {
	return slices.SortedFunc(t.services.all(), func(a, b *service.Service) int {
		return cmp.Or(cmp.Compare(a.Name.Namespace, b.Name.Namespace), cmp.Compare(a.Name.Name, b.Name.Name))
	})
}

// serviceAt returns the Service that has a ClusterIP, or nil.
func (t *Table) serviceAt(ip netip.Addr) *service.Service { return t.clusterIPs.only(ip) }

// RefOf returns the Service or the pod that a target's name or ClusterIP may lead to, or the zero Ref.
func (t *Table) RefOf(target address.Address) service.Ref {
	ip, isIP := target.IP()
	if !isIP {
		return t.refOfName(target)
	}
	if owner := t.serviceAt(ip); owner != nil {
		return t.names.Ref(owner.Name, "")
	}
	return service.Ref{}
}

func (t *Table) refOfName(target address.Address) service.Ref {
	if target.Host == "" {
		return service.Ref{}
	}
	ref := t.names.Parse(target.Host, target.Absolute)
	if owner, captured := t.capturedBy(ref); captured && ref.Short && strings.Contains(target.Host, ".") {
		ref = t.names.Ref(owner, ref.Service.Name)
		ref.Short = true
	}
	return ref
}

// capturedBy finds a local Service with a pod that is called like a Service, as the pod postgres of the Service db is called
// postgres.db. The search list leads that spelling to the pod.
func (t *Table) capturedBy(ref service.Ref) (owner service.Name, captured bool) {
	if !ref.IsValid() || ref.Pod != "" {
		return owner, false
	}
	owner = service.Name{Namespace: t.names.Local(), Name: ref.Service.Namespace}
	for _, slice := range t.slicesOf.get(owner) {
		if slices.ContainsFunc(slice.value.Endpoints, func(e service.Endpoint) bool { return e.Hostname == ref.Service.Name }) {
			return owner, true
		}
	}
	return owner, false
}

// Spellings yields the host names that lead to a Service or a pod, shortest first.
func (t *Table) Spellings(ref service.Ref) iter.Seq[string] {
	return func(yield func(string) bool) {
		_, captured := t.capturedBy(ref)
		for host := range t.names.Spellings(ref) {
			if captured && strings.Count(host, ".") == 1 {
				continue
			}
			if !yield(host) {
				return
			}
		}
	}
}

// Resolve returns what DNS would answer for the name of a known Service or of one of its pods, or nil. It includes the endpoints that are
// not ready.
func (t *Table) Resolve(ref service.Ref) (ips []netip.Addr) {
	svc := t.LookupService(ref.Service)
	if svc == nil {
		return nil
	}
	if ref.Pod == "" && !svc.Headless {
		return svc.ClusterIPs
	}
	for _, slice := range t.slicesOf.get(svc.Name) {
		for _, endpoint := range slice.value.Endpoints {
			if ref.Pod == "" || ref.Pod == endpoint.Hostname {
				ips = append(ips, endpoint.IP)
			}
		}
	}
	return ips
}

// slicesWith yields the slices that have an address as an endpoint.
func (t *Table) slicesWith(ip netip.Addr) iter.Seq[*service.Slice] {
	return func(yield func(*service.Slice) bool) {
		for _, item := range t.endpoints.get(ip) {
			if slice := t.slices.only(item.source); slice != nil && !yield(slice) {
				return
			}
		}
	}
}

// endpointsBehind yields the endpoints, ready or not, that a port of a Service leads to, each with its target port.
func (t *Table) endpointsBehind(svc *service.Service, number uint16) iter.Seq[netip.AddrPort] {
	return func(yield func(netip.AddrPort) bool) {
		port, found := service.PortNumbered(svc.Ports, number)
		for _, slice := range t.slicesOf.get(svc.Name) {
			target, served := service.PortNamed(slice.value.Ports, port.Name)
			if !found || !served {
				continue
			}
			for _, endpoint := range slice.value.Endpoints {
				if !yield(netip.AddrPortFrom(endpoint.IP, target.Number)) {
					return
				}
			}
		}
	}
}

// portOf returns the port of a Service that a client reaches at a number. For a headless Service that is the target port.
func (t *Table) portOf(svc *service.Service, number uint16) (service.Port, bool) {
	port, found := service.PortNumbered(svc.Ports, number)
	if !svc.Headless {
		return port, found
	}
	for _, slice := range t.slicesOf.get(svc.Name) {
		if target, isTarget := service.PortNumbered(slice.value.Ports, number); isTarget {
			return service.PortNamed(svc.Ports, target.Name)
		}
		if _, leadsElsewhere := service.PortNamed(slice.value.Ports, port.Name); leadsElsewhere {
			found = false
		}
	}
	return port, found
}

// ClientPorts returns the ports at which clients reach a Service. Those of a headless Service are the target ports, where they are known.
func (t *Table) ClientPorts(svc *service.Service) []service.Port {
	ports := slices.Clone(svc.Ports)
	for _, slice := range t.slicesOf.get(svc.Name) {
		for i, port := range ports {
			if target, found := service.PortNamed(slice.value.Ports, port.Name); found && svc.Headless {
				ports[i] = target
			}
		}
	}
	return ports
}

// CheckPort returns an error if an address is a ClusterIP that does not serve a port. A connection to it would only time out.
func (t *Table) CheckPort(ip netip.Addr, port uint16) error {
	svc := t.serviceAt(ip)
	if svc == nil {
		return nil
	}
	if _, found := t.portOf(svc, port); !found {
		return t.noSuchPort(svc, port)
	}
	return nil
}

// ExplainFailure returns why a connection to a Service has failed, or nil if the table shows no reason.
func (t *Table) ExplainFailure(name service.Name, number uint16) error {
	svc := t.LookupService(name)
	if svc == nil || svc.Backing == service.ExternalName || !t.Reads(name.Namespace) {
		return nil
	}
	port, found := t.portOf(svc, number)
	if !found && svc.Headless && len(svc.Ports) > 0 {
		return t.noSuchPort(svc, number)
	}
	for _, slice := range t.slicesOf.get(name) {
		_, served := service.PortNamed(slice.value.Ports, port.Name)
		if (served || !found) && slices.ContainsFunc(slice.value.Endpoints, func(e service.Endpoint) bool { return e.Ready }) {
			return nil
		}
	}
	return fmt.Errorf("the Service %s has no ready endpoint", name)
}

func (t *Table) noSuchPort(svc *service.Service, number uint16) error {
	const maxListed = 10
	var numbers []string
	for _, port := range t.ClientPorts(svc)[:min(len(svc.Ports), maxListed)] {
		numbers = append(numbers, strconv.Itoa(int(port.Number)))
	}
	return fmt.Errorf("the Service %s has no TCP port %d (it has %s)", svc.Name, number, cmp.Or(strings.Join(numbers, ", "), "none"))
}
