package catalog

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/service"
)

// UnknownPeer returns a sentence if no ConfigMap admits a site under a name, or "". A CA for any name does not count.
func (c *Catalog) UnknownPeer(name string) string {
	if c.keys[name] != nil {
		return ""
	}
	admitted := slices.DeleteFunc(slices.Sorted(maps.Keys(c.keys)), func(user string) bool { return user == access.AnyUser })
	return "no valid peer or authorized ConfigMap has the user " + name + suggest(name, admitted, "")
}

// PeerConfigMaps returns the names of the valid peer ConfigMaps that admit a user.
func (c *Catalog) PeerConfigMaps(user string) (names []string) {
	for _, key := range c.keys[user] {
		if key.Pinned && !slices.Contains(names, key.ConfigMap) {
			names = append(names, key.ConfigMap)
		}
	}
	return names
}

// ImportSources returns what the ConfigMaps contribute to the imports from peers. It has no offers and no ports.
func (c *Catalog) ImportSources() imports.Sources {
	sources := imports.Sources{Taken: map[types.NamespacedName]string{}}
	for _, item := range c.Items {
		if item.FromPeer != nil {
			sources.Imports = append(sources.Imports, item.FromPeer)
		} else if item.Import != nil {
			sources.Taken[item.Import.Service] = item.Name
		}
	}
	return sources
}

// LinkOf returns the ID of the link that a ConfigMap belongs to, or "".
func (c *Catalog) LinkOf(configMap string) string { return c.links[configMap] }

// addMirrors tells the Table of the Services and ports that follow from the peers' offers.
func (c *Catalog) addMirrors() {
	sources := c.ImportSources()
	sources.Offers, sources.Ports = c.inventory.PeerOffers, c.inventory.PeerPorts
	mirrors, _ := sources.Mirrors()
	for _, mirror := range mirrors {
		for _, m := range append([]imports.Mirror{mirror}, mirror.Members...) {
			c.Table.Imports[service.Name(m.Service)] = true
		}
	}
	c.Table.PeerPorts = sources.Ports.Ports()
}

// Peers returns the users that the ConfigMaps show to be sites, sorted. A site that dials in and only imports looks like any other user,
// unless postern link admitted it.
func (c *Catalog) Peers() (names []string) {
	for _, item := range c.Items {
		if item.Peer != nil {
			names = append(names, item.Peer.User)
		} else if item.FromPeer != nil {
			names = append(names, item.FromPeer.Peer)
		} else if item.Authorized != nil && c.paired[item.Name] {
			names = append(names, item.Authorized.Users...)
		}
	}
	return distinct(names)
}
