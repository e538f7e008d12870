package access

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"github.com/postern-dev/postern/internal/policy/service"
)

// serviceTable is the part of a Table that holds the cluster's Services.
type serviceTable struct {
	scope      service.Scope
	names      service.Names
	unreadable []service.Unreadable // replaced whole

	services   index[service.Name, *service.Service]
	clusterIPs index[netip.Addr, *service.Service]
	slices     index[string, *service.Slice]       // by NAMESPACE/NAME of the slice
	slicesOf   index[service.Name, *service.Slice] // by Service
	// endpoints has only the names of the slices, so that a change of one endpoint changes one item.
	endpoints index[netip.Addr, struct{}]
	selectors index[string, selector] // by namespace
}

// A selector is an item of services, and the subject of its entry.
type selector struct {
	*ServiceGrant
	subject Subject
}

// Affected is told of the decisions that a change of a Service may alter. A stream depends on Services only through the address that it
// is connected to, so most changes affect no user as a whole.
type Affected struct {
	User Touched
	// Address also stands for the ClusterIPs that lead to it. ClusterIPsTo finds those later, so that other edits do not wait for that.
	Address func(netip.Addr)
}

// NobodyAffected is for a table that has admitted nothing.
var NobodyAffected = Affected{User: func(string) {}, Address: func(netip.Addr) {}}

// SetScope says which names are those of Services, and which namespaces are followed.
func (t *Table) SetScope(scope service.Scope) { t.scope, t.names = scope, scope.Names() }

// Scope returns what SetScope was given.
func (t *Table) Scope() service.Scope { return t.scope }

// SetUnreadable records why a resource cannot be read in a namespace. An empty Cause means that it can.
func (t *Table) SetUnreadable(now service.Unreadable, affected Affected) {
	others := slices.DeleteFunc(slices.Clone(t.unreadable), func(u service.Unreadable) bool {
		return u.Namespace == now.Namespace && u.Resource == now.Resource
	})
	if wasReadable := len(others) == len(t.unreadable); wasReadable != (now.Cause == "") {
		affected.User(AnyUser)
	}
	t.unreadable = others
	if now.Cause != "" {
		t.unreadable = append(others, now)
	}
}

// Unreadable returns the followed namespaces that cannot be read. The result must not be changed.
func (t *Table) Unreadable() []service.Unreadable { return t.unreadable }

// Reads reports whether the Services and EndpointSlices of a namespace are followed, and can be read.
func (t *Table) Reads(namespace string) bool {
	return t.scope.Follows(namespace) && !slices.ContainsFunc(t.unreadable, func(u service.Unreadable) bool { return u.Covers(namespace) })
}

// SetService replaces a Service. nil removes it.
func (t *Table) SetService(name service.Name, now *service.Service, affected Affected) {
	by, key, was := t.generation, name.String(), t.LookupService(name)
	t.touchService(name, affected)
	if was != nil {
		t.services.remove(by, name, key)
		for _, ip := range was.ClusterIPs {
			t.clusterIPs.remove(by, ip, key)
		}
	}
	if now != nil {
		t.services.add(by, name, key, now)
		for _, ip := range now.ClusterIPs {
			t.clusterIPs.add(by, ip, key, now)
			affected.Address(ip)
		}
	}
	// Whoever gains a Service is reported as a user, so that the gain waits while the gateway is catching up with its ConfigMaps.
	for _, s := range t.selectors.get(name.Namespace) {
		if s.value.Picks(now) && !s.value.Picks(was) {
			t.touchSubject(s.value.subject, affected.User)
		}
	}
}

// SetSlice replaces an EndpointSlice. nil removes it.
func (t *Table) SetSlice(name service.Name, now *service.Slice, affected Affected) {
	by, key := t.generation, name.String()
	was := t.slices.only(key)
	if was != nil {
		t.slices.remove(by, key, key)
		t.slicesOf.remove(by, was.Service, key)
	}
	if now != nil {
		t.slices.add(by, key, key, now)
		t.slicesOf.add(by, now.Service, key, now)
	}
	for ip := range endpointsOnlyIn(was, now) {
		t.endpoints.remove(by, ip, key)
		affected.Address(ip)
		t.touchClusterIPs(was.Service, affected)
	}
	for ip := range endpointsOnlyIn(now, was) {
		t.endpoints.add(by, ip, key, struct{}{})
		affected.Address(ip)
	}
	if was != nil && now != nil && was.Service == now.Service && was.Writer == now.Writer && slices.Equal(was.Ports, now.Ports) {
		return
	}
	for _, slice := range []*service.Slice{was, now} {
		if slice != nil {
			t.touchService(slice.Service, affected)
		}
	}
	for ip := range endpointsOnlyIn(was, nil) { // the slice may have moved to another Service
		affected.Address(ip)
	}
}

// endpointsOnlyIn yields the addresses that one slice has and another lacks, or has under another host name. Either may be nil.
func endpointsOnlyIn(slice, other *service.Slice) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		if slice == nil {
			return
		}
		for _, endpoint := range slice.Endpoints {
			own, _ := slice.Find(endpoint.IP) // the first, if the address is repeated
			same, found := other.Find(endpoint.IP)
			if (!found || same.Hostname != own.Hostname) && !yield(endpoint.IP) {
				return
			}
		}
	}
}

// touchService reports the ClusterIPs and the endpoints of a Service.
func (t *Table) touchService(name service.Name, affected Affected) {
	t.touchClusterIPs(name, affected)
	for _, slice := range t.slicesOf.get(name) {
		for _, endpoint := range slice.value.Endpoints {
			affected.Address(endpoint.IP)
		}
	}
}

// ClusterIPsTo yields the ClusterIPs of the Services that have an address as an endpoint.
func (t *Table) ClusterIPsTo(ip netip.Addr) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for slice := range t.slicesWith(ip) {
			for _, clusterIP := range cmp.Or(t.LookupService(slice.Service), &service.Service{}).ClusterIPs {
				if !yield(clusterIP) {
					return
				}
			}
		}
	}
}

func (t *Table) touchClusterIPs(name service.Name, affected Affected) {
	if svc := t.LookupService(name); svc != nil {
		for _, ip := range svc.ClusterIPs {
			affected.Address(ip)
		}
	}
}
