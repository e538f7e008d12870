package catalog

import (
	"net/netip"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

// Exports are what the gateway offers to a peer, as far as the command can see.
type Exports struct {
	Offered  []service.Name
	Withheld []Withheld
	// Hidden are the namespaces in which the peer is granted something, and whose Services or endpoints the command could not list.
	Hidden []string
}

// A Withheld is a Service that a grant names or selects, and that is not offered.
type Withheld struct {
	// Service has the name * if the gateway does not know the Services of the namespace.
	Service   service.Name
	ConfigMap string // of the grant
	Cause     string
}

// ExportsTo makes the offer that the gateway would make. It is empty for a site that is not admitted.
func (c *Catalog) ExportsTo(peer string, now time.Time) (exports Exports) {
	admitted, offered := false, map[service.Name]bool{}
	for _, key := range c.KeysOf(peer) {
		var offer service.Offer
		if offer, admitted = c.Table.OfferTo(key.Holder(peer, netip.Addr{}, key.Principals()...), now); admitted {
			for _, o := range offer.Services {
				exports.Offered, offered[o.Origin()] = append(exports.Offered, o.Origin()), true
			}
			break
		}
	}
	if !admitted {
		return exports
	}
	explained := map[service.Name]bool{}
	withhold := func(name service.Name, entry *access.Entry, cause string) {
		if !explained[name] {
			exports.Withheld, explained[name] = append(exports.Withheld, Withheld{name, entry.ConfigMap, cause}), true
		}
	}
	services := c.Table.Services()
	for _, entry := range c.EntriesFor(access.Subject{Name: peer}) {
		for _, selector := range entry.Services {
			switch namespace := selector.Namespace; {
			case !c.Table.Reads(namespace):
				withhold(service.Name{Namespace: namespace, Name: "*"}, entry,
					"the gateway does not see the Services of "+namespace+" (add that to --service-namespaces, with the rights)")
			case c.hidesEndpoints(namespace):
				exports.Hidden = append(exports.Hidden, namespace)
			}
			for _, svc := range services {
				if selector.Picks(svc) && !offered[svc.Name] {
					withhold(svc.Name, entry, c.whyWithheld(peer, svc, now))
				}
			}
		}
		for _, pattern := range entry.Dial {
			exact, _ := pattern.Exact()
			ref := c.Table.RefOf(exact)
			switch svc := c.Table.LookupService(ref.Service); {
			case !ref.IsValid() || ref.Pod != "" || offered[ref.Service] || ref.Short && svc == nil:
			case c.HidesServices(ref.Service.Namespace):
				exports.Hidden = append(exports.Hidden, ref.Service.Namespace)
			case svc == nil && c.Table.Reads(ref.Service.Namespace):
				withhold(ref.Service, entry, "there is no such Service")
			case svc != nil:
				withhold(ref.Service, entry, c.whyWithheld(peer, svc, now))
			}
		}
	}
	exports.Hidden = distinct(exports.Hidden)
	return exports
}

func (c *Catalog) whyWithheld(peer string, svc *service.Service, now time.Time) string {
	ports, names := c.Table.ClientPorts(svc), c.Settings.Services.Names()
	switch {
	case c.Table.IsImport(svc):
		return "it is an import, and imports are not offered on"
	case svc.Deleting:
		return "it is being deleted"
	case svc.Backing == service.ExternalName:
		return "it is of the type ExternalName, which a selector does not pick (grant its name and port)"
	case svc.Backing == service.Manual:
		return "it has no pod selector, so a selector does not pick it (grant its name and port)"
	case len(ports) == 0:
		return "it has no TCP port"
	}
	target := address.Address{Host: names.Usual(names.Ref(svc.Name, "")), Port: ports[0].Number}
	answer := c.Ask(Question{User: peer, Action: access.Dial, Target: target, At: now})
	if answer.Allowed {
		return "its grant holds only for some connections (see postern can-i)"
	}
	return target.String() + ": " + answer.Reason
}
