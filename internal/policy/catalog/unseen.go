package catalog

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/service"
)

// This file finds where an answer depends on Services that the command has not seen.

// mayBeUnseenService reports whether a short name may lead to a Service that the command has not seen.
func (c *Catalog) mayBeUnseenService(ref service.Ref) bool {
	if !ref.Short || ref.Pod != "" || c.seen.LookupService(ref.Service) != nil {
		return false
	}
	if c.inventory.FromManifests {
		return c.isNamespace(ref.Service.Namespace)
	}
	return !c.inventory.ServicesListed.Has(ref.Service.Namespace)
}

// unseenService starts an item of Answer.Depends.
func (c *Catalog) unseenService(name service.Name) string {
	if c.inventory.FromManifests {
		return fmt.Sprintf("the Service %s, which is not among the manifests", name)
	}
	return fmt.Sprintf("the Service %s, which could not be read", name)
}

const unlisted = "Services or EndpointSlices that could not be listed"

// unseenFor returns the items of Answer.Depends that are about Services.
func (c *Catalog) unseenFor(request access.Request, at time.Time, a Answer) (depends []string) {
	ref := c.Table.RefOf(request.Target)
	if ref.Short && !c.isNamespace(ref.Service.Namespace) {
		ref = service.Ref{}
	}
	ip, isIP := request.Target.IP()
	// Kubernetes refuses these addresses for a Service and for an endpoint.
	routable := func(ip netip.Addr) bool { return ip.IsGlobalUnicast() }
	mayBeClusterIP := routable(ip) && !ref.IsValid()
	if !ref.IsValid() && !mayBeClusterIP && !slices.ContainsFunc(request.Resolved, routable) {
		return nil
	}

	add := func(texts []string, format string, args ...any) {
		if slices.Sort(texts); texts != nil {
			depends = append(depends, fmt.Sprintf(format, append(args, strings.Join(slices.Compact(texts), " or "))...))
		}
	}
	terms, host := c.Table.TermsOf(request, at), request.Target.Host
	switch {
	case a.Allowed:
		add(c.unseenDenials(terms, ref), "%s: denied if %s leads to an address or an endpoint that is covered by %s", unlisted, host)
		if strings.HasPrefix(a.Pattern, "{") && c.hidesEndpoints(ref.Service.Namespace) { // it is a selector
			depends = append(depends, fmt.Sprintf("%s: denied if the Service %s has hand-made endpoints", unlisted, ref.Service))
		}
	case ref.IsValid():
		add(c.unseenGrants(terms, ref, request.Target.Port), "%s: allowed if it is opened by %s", c.unseenService(ref.Service))
	case isIP:
		add(c.unseenGrantsOfAddress(terms), "%s: allowed if %s is the ClusterIP of a Service that is opened by %s", unlisted, host)
	}
	readsService := strings.Contains(a.When, "target.service") || strings.Contains(a.When, "target.namespace")
	if readsService && !ref.IsValid() && slices.ContainsFunc(c.Settings.Services.Followed(), c.HidesServices) {
		depends = append(depends, fmt.Sprintf("%s: the condition in %s reads which Service %s leads to", unlisted, a.ConfigMap, host))
	}
	return depends
}

// unseenGrants returns the grants that may open a Service, depending on what it is like.
func (c *Catalog) unseenGrants(terms access.Terms, ref service.Ref, port uint16) (texts []string) {
	namespace, svc := ref.Service.Namespace, c.Table.LookupService(ref.Service)
	unknown := svc == nil && (c.inventory.FromManifests || c.HidesServices(namespace))
	targetPortsUnknown := svc != nil && svc.Headless && c.hidesEndpoints(namespace)
	for _, selector := range terms.Selectors {
		if selector.Namespace == namespace && c.Table.Reads(namespace) && (unknown || targetPortsUnknown && selector.Picks(svc)) {
			texts = append(texts, selector.String())
		}
	}
	for _, grant := range terms.Grants { // a grant of a headless Service covers its pods
		if ref.Pod != "" && c.HidesServices(namespace) && c.Table.CoversService(grant, ref.Service, port) {
			texts = append(texts, grant.Text)
		}
	}
	return texts
}

// unseenGrantsOfAddress returns the grants that may open a Service whose ClusterIP is not known.
func (c *Catalog) unseenGrantsOfAddress(terms access.Terms) (texts []string) {
	for _, selector := range terms.Selectors {
		if c.HidesServices(selector.Namespace) {
			texts = append(texts, selector.String())
		}
	}
	for _, grant := range terms.Grants {
		if c.MayNameServiceIn(grant, c.HidesServices) {
			texts = append(texts, grant.Text)
		}
	}
	return texts
}

// unseenDenials returns the denials that may cover an address or an endpoint of the target. ref is zero if that is no Service.
func (c *Catalog) unseenDenials(terms access.Terms, ref service.Ref) (texts []string) {
	followed := func(namespace string) bool { return c.gatewayReads(ServicesResource, namespace) }
	if ref.IsValid() && !followed(ref.Service.Namespace) {
		return nil
	}
	endpointsUnknown := ref.IsValid() && c.hidesEndpoints(ref.Service.Namespace)
	for _, denial := range terms.Denials {
		if c.MayNameServiceIn(denial, c.hidesEndpoints) || endpointsUnknown && (denial.IsAddress() || c.MayNameServiceIn(denial, followed)) {
			texts = append(texts, denial.Text)
		}
	}
	return texts
}

// MayNameServiceIn reports whether a pattern's host name may be that of a Service in a followed namespace that is wanted.
func (c *Catalog) MayNameServiceIn(p access.Pattern, wanted func(namespace string) bool) bool {
	name, names := p.HostName(), c.Settings.Services.Names().WithAllSpellings()
	if namespace := names.NamespaceIn(name); namespace != "" {
		return wanted(namespace)
	}
	if !strings.Contains(name, "*") {
		ref := names.Parse(name, false)
		return name != "" && ref.IsValid() && wanted(ref.Service.Namespace)
	}
	return slices.ContainsFunc(c.Settings.Services.Followed(), func(namespace string) bool {
		return wanted(namespace) && names.MayNameServiceIn(name, namespace)
	})
}
