package catalog

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/imports"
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

// ClaimedPorts returns the gateway's ports that rules and the imports which name no peer have.
func (c *Catalog) ClaimedPorts() map[uint16]bool {
	claimed := maps.Clone(c.Table.RulePorts)
	maps.Copy(claimed, c.Table.ImportPorts)
	return claimed
}
