package cluster

// This file follows a shared Service from the site that has it to the one that imports it, for postern link.

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/service"
)

// PredatingPeers returns a replica that runs a release without peer ConfigMaps, or "".
func (s *Snapshot) PredatingPeers() string {
	if i := slices.IndexFunc(s.Replicas, Replica.predatesPeers); i >= 0 {
		return s.Replicas[i].Pod
	}
	return ""
}

// CheckFollows says what the gateway lacks to see the Services of a namespace, or returns nil.
func (s *Snapshot) CheckFollows(namespace string) error {
	rights := fmt.Sprintf("kubectl apply -n %s -k manifests/service-rights", namespace)
	if !s.Settings.Services.Follows(namespace) {
		return fmt.Errorf("the gateway does not follow the Services of %s "+
			"(add %[1]s to its --service-namespaces, and give it the rights with %s)", namespace, rights)
	}
	if slices.ContainsFunc(s.Inventory.Unreadable, func(u service.Unreadable) bool { return u.Covers(namespace) }) {
		return fmt.Errorf("the gateway may not read the Services of %s (give it the rights with %s)", namespace, rights)
	}
	return nil
}

// Picked is what a grant by label comes to now. The lists have the names of Services, sorted.
type Picked struct {
	// Listed is false if the Services of the namespace could not be read.
	Listed bool
	// Open are the plain Services that it grants, and Unready those of them that have no ready endpoint.
	Open, Unready []string
	Headless      []string
	// Closed match the selector, but the grant opens none of their ports.
	Closed []string
}

// Picks applies the selectors in a ConfigMap of the snapshot. Call ReadServices first.
func (s *Snapshot) Picks(configMap string) (picked Picked) {
	c, seen := s.Catalog(), s.endpointsByService()
	for _, entry := range c.Item(configMap).Entries {
		for _, grant := range entry.Services {
			picked.Listed = !c.HidesServices(grant.Namespace)
			for _, svc := range c.Table.Services() {
				opens := func(port service.Port) bool { return c.Table.Opens(grant, svc, port.Number) }
				switch name := svc.Name.Name; {
				case !grant.Picks(svc) || svc.Deleting:
				case svc.Headless:
					picked.Headless = append(picked.Headless, name)
				case !slices.ContainsFunc(c.Table.ClientPorts(svc), opens):
					picked.Closed = append(picked.Closed, name)
				default:
					picked.Open = append(picked.Open, name)
					if seen[svc.Name].ready == 0 {
						picked.Unready = append(picked.Unready, name)
					}
				}
			}
		}
	}
	for _, names := range [][]string{picked.Open, picked.Unready, picked.Headless, picked.Closed} {
		slices.Sort(names)
	}
	return picked
}

func (s *Snapshot) endpointsByService() map[service.Name]endpoints {
	all := map[service.Name]endpoints{}
	for _, slice := range s.Inventory.Slices {
		seen := all[slice.Service]
		seen.add(slice)
		all[slice.Service] = seen
	}
	return all
}

// CheckGranted returns the reason why a lock or a denial keeps a site from a target, or nil.
func CheckGranted(c *catalog.Catalog, user, host string, port uint16) error {
	target, err := address.TCP(host, uint32(port))
	if err != nil {
		return err
	}
	// A refusal that no ConfigMap caused may only come from what the command cannot see, such as DNS.
	answer := c.Ask(catalog.Question{User: user, Action: access.Dial, Target: target, At: time.Now()})
	if !answer.Allowed && answer.ConfigMap != "" {
		return fmt.Errorf("%s is not offered to %s: %s", target, user, answer.Reason)
	}
	return nil
}

// Mirrors returns the Services that the imports from peers ask for. Call ReadImports first.
func (s *Snapshot) Mirrors() []imports.Mirror {
	sources := catalog.FromConfigMaps(s.ConfigMaps, s.Settings).ImportSources()
	sources.Offers, sources.Ports = s.imported.stored.Offers, s.imported.stored.Ports
	mirrors, _ := sources.Mirrors()
	return mirrors
}

// ImportsFrom returns the state of each Service that is imported from a peer, or fails to be. Call ReadImports first.
func (s *Snapshot) ImportsFrom(peer string) []SharedService {
	return s.peerImports(catalog.FromConfigMaps(s.ConfigMaps, s.Settings)).from(peer)
}

// CheckEndpoints returns an error if one of the imports is known to have no ready endpoint. Call ReadServices first. An import's
// endpoints are those of the gateway's own Service, so a gateway that has none is not expected to give any.
func (s *Snapshot) CheckEndpoints(names []types.NamespacedName) error {
	seen := s.endpointsByService()
	if seen[service.Name{Namespace: s.Gateway.Namespace, Name: s.Gateway.ServiceName}].all == 0 {
		return nil
	}
	for _, name := range names {
		if s.Inventory.SlicesListed.Has(name.Namespace) && seen[service.Name(name)].ready == 0 {
			return fmt.Errorf("the Service %s has no ready endpoint (it needs a replica that has the link, and whose pod is ready)", name)
		}
	}
	return nil
}

// CheckReachable returns an error unless the API server answers within a few seconds.
func (g *Installation) CheckReachable(ctx context.Context) error {
	const patience = 5 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := g.Clientset.CoreV1().ConfigMaps(g.Namespace).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return listwatch.Explain("list", "configmaps in "+g.Where(), err)
	}
	return nil
}
