package catalog

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/service"
)

// The resources that an Inventory holds, as replicas name them in their reports.
const (
	ServicesResource = "services"
	SlicesResource   = "endpointslices"
)

// An Inventory is what a command has seen of Services and sign-ins, which may be more or less than the gateway sees. The zero
// Inventory has seen nothing.
type Inventory struct {
	Services map[service.Name]*service.Service
	Slices   map[service.Name]*service.Slice
	// ServicesListed and SlicesListed are the namespaces in which nothing is missing.
	ServicesListed, SlicesListed Namespaces
	// FromManifests means that any Service may be missing, and that no address is taken to be a Service's unless a manifest says so.
	FromManifests bool

	// Unreadable is what the gateway reports that it cannot read.
	Unreadable []service.Unreadable
	// OwnService is where the gateway's Service is reached.
	OwnService access.ServiceAddresses
	// FirstRelease names the replicas that know no Services.
	FirstRelease []string

	// PeerOffers and PeerPorts are what the gateway has stored for the imports from peers.
	PeerOffers map[string]service.Offer
	PeerPorts  imports.Ledger

	SignIns SignIns
}

// Namespaces may contain service.AnyNamespace.
type Namespaces []string

// Has reports whether a namespace is among them.
func (n Namespaces) Has(namespace string) bool {
	return slices.Contains(n, namespace) || slices.Contains(n, service.AnyNamespace)
}

// AddService records a Service.
func (i *Inventory) AddService(object *corev1.Service) {
	if i.Services == nil {
		i.Services = map[service.Name]*service.Service{}
	}
	svc := ServiceOf(object)
	i.Services[svc.Name] = svc
}

// AddSlice records an EndpointSlice, if it belongs to a Service.
func (i *Inventory) AddSlice(object *discoveryv1.EndpointSlice) {
	if i.Slices == nil {
		i.Slices = map[service.Name]*service.Slice{}
	}
	if slice := SliceOf(object); slice != nil {
		i.Slices[service.Name{Namespace: object.Namespace, Name: object.Name}] = slice
	}
}

// SetInventory gives the Table the records, and the Services that the gateway has too. The others only show what the gateway's
// DNS would answer. Call it at most once.
func (c *Catalog) SetInventory(inventory Inventory) {
	c.inventory = inventory
	c.Table.Service = inventory.OwnService
	c.addMirrors()
	for _, name := range slices.Sorted(maps.Keys(inventory.SignIns.ByRecord)) {
		c.addSignIn(name, inventory.SignIns.ByRecord[name])
	}
	for name, request := range inventory.SignIns.Requests {
		c.Table.SetApprovalRequest(name, request, func(string) {})
	}
	for _, unreadable := range inventory.Unreadable {
		c.Table.SetUnreadable(unreadable, access.NobodyAffected)
	}
	for name, svc := range inventory.Services {
		c.addNamespaces(name.Namespace)
		c.seen.SetService(name, svc, access.NobodyAffected)
		if c.gatewayReads(ServicesResource, name.Namespace) {
			c.Table.SetService(name, svc, access.NobodyAffected)
		}
	}
	for name, slice := range inventory.Slices {
		c.seen.SetSlice(name, slice, access.NobodyAffected)
		if c.gatewayReads(SlicesResource, name.Namespace) {
			c.Table.SetSlice(name, slice, access.NobodyAffected)
		}
	}
	if c.onlyFirstRelease() {
		c.voidNewerEntries()
	}
}

func (c *Catalog) onlyFirstRelease() bool {
	return c.inventory.FirstRelease != nil && c.Settings.Services.Domain == ""
}

// voidNewerEntries does what the first release does with an entry that has a field it does not know.
func (c *Catalog) voidNewerEntries() {
	for _, item := range c.Items {
		item.Entries = slices.Clone(item.Entries)
		for i, entry := range item.Entries {
			if entry.Services != nil || entry.Approval != nil {
				item.Entries[i] = entry.WithoutGrants()
			}
		}
		item.PutInto(c.Table, func(string) {})
	}
}

func (c *Catalog) gatewayReads(resource, namespace string) bool {
	refused := func(u service.Unreadable) bool { return u.Resource == resource && u.Covers(namespace) }
	return c.Settings.Services.Follows(namespace) && !slices.ContainsFunc(c.inventory.Unreadable, refused)
}

// HidesServices reports whether the gateway knows the Services of a namespace, and the command could not list them.
func (c *Catalog) HidesServices(namespace string) bool {
	return !c.inventory.FromManifests && c.gatewayReads(ServicesResource, namespace) && !c.inventory.ServicesListed.Has(namespace)
}

// hidesEndpoints reports whether the gateway knows where the Services of a namespace lead, and the command does not.
func (c *Catalog) hidesEndpoints(namespace string) bool {
	return c.HidesServices(namespace) ||
		!c.inventory.FromManifests && c.gatewayReads(SlicesResource, namespace) && !c.inventory.SlicesListed.Has(namespace)
}

// SelectedNamespaces returns the namespaces that items of services name, sorted.
func (c *Catalog) SelectedNamespaces() (namespaces []string) {
	for _, item := range c.Items {
		for _, entry := range item.Entries {
			for _, selector := range entry.Services {
				namespaces = append(namespaces, selector.Namespace)
			}
		}
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

// isNamespace reports whether a word is known to name a namespace, which tells web.db from example.com.
func (c *Catalog) isNamespace(word string) bool {
	return c.namespaces[word]
}

func (c *Catalog) addNamespaces(names ...string) {
	for _, name := range names {
		c.namespaces[name] = true
	}
}

// PodScope returns the Scope to assume for a gateway that reports none: that of a pod in a namespace.
func PodScope(namespace, domain string, required []string) service.Scope {
	scope := service.NewScope(domain, service.PodSearchList(namespace, domain))
	scope.Own, scope.Required = namespace, required
	return scope
}
