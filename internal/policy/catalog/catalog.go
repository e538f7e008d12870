// Package catalog reads a whole set of ConfigMaps at once, with the gateway's own
// parsers, and answers questions about it with the gateway's own decision. It does
// no I/O.
package catalog

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/condition"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/policy/spelling"
)

// A Catalog is the ConfigMaps that carry the label and are not empty.
type Catalog struct {
	Items []Item // by name
	// Table is what the gateway would hold, except for its own addresses.
	Table *access.Table
	// Settings are those that it was read with, with the default FactsLifetime filled in.
	Settings configmap.Settings

	keys    map[string][]*access.Key    // by user
	signIns map[string][]*access.SignIn // by user
	groups  map[string]bool             // the groups that have a member
	entries map[access.Subject][]*access.Entry
	links   map[string]string // by ConfigMap
	paired  map[string]bool   // the ConfigMaps that have configmap.PairLabel

	inventory Inventory
	// seen holds all the Services of the inventory, including those that the gateway knows only through DNS.
	seen       *access.Table
	namespaces map[string]bool // that a setting, a selector or a Service names
}

// FromConfigMaps is Read for objects from an API server.
func FromConfigMaps(configMaps []*corev1.ConfigMap, settings configmap.Settings) *Catalog {
	docs := make([]configmap.Document, len(configMaps))
	for i, cm := range configMaps {
		docs[i] = DocumentOf(cm)
	}
	return Read(docs, settings)
}

// Read parses the documents as a gateway with these settings would.
func Read(docs []configmap.Document, settings configmap.Settings) *Catalog {
	settings.FactsLifetime = cmp.Or(settings.FactsLifetime, access.DefaultFactsLifetime)
	c := &Catalog{
		Settings: settings, Table: access.NewTable(), seen: access.NewTable(), namespaces: map[string]bool{},
		keys: map[string][]*access.Key{}, groups: map[string]bool{}, entries: map[access.Subject][]*access.Entry{},
		signIns: map[string][]*access.SignIn{}, links: map[string]string{}, paired: map[string]bool{},
	}
	c.Table.RulePorts, c.Table.RuleSockets, c.Table.ImportPorts = map[uint16]bool{}, map[string]bool{}, map[uint16]bool{}
	c.Table.Imports = map[service.Name]bool{}
	c.Table.SetScope(settings.Services)
	byName := func(a, b configmap.Document) int { return cmp.Compare(a.Name, b.Name) }
	for _, doc := range slices.SortedStableFunc(slices.Values(docs), byName) {
		if _, labelled := doc.Labels[settings.LabelKey]; labelled && !doc.Empty() {
			c.add(Parser{Settings: settings}.Parse(configmap.KindOf(doc.Labels[settings.LabelKey]), doc))
			c.links[doc.Name], c.paired[doc.Name] = doc.Link(), doc.Labels[configmap.PairLabel] != ""
		}
	}
	c.addNamespaces(slices.Concat(c.SelectedNamespaces(), settings.Services.Required, []string{settings.Services.Own})...)
	return c
}

func (c *Catalog) add(item Item) {
	c.Items = append(c.Items, item)
	item.PutInto(c.Table, func(string) {})
	if authorized := cmp.Or(item.Authorized, item.Peer.Authorized()); authorized != nil {
		for _, key := range authorized.Keys {
			c.keys[key.User] = append(c.keys[key.User], key)
			for _, group := range key.Groups {
				c.groups[group] = true
			}
		}
	}
	for _, entry := range item.Entries {
		c.entries[entry.Subject] = append(c.entries[entry.Subject], entry)
	}
	for _, r := range item.Rules {
		r.Claim(c.Table.RulePorts, c.Table.RuleSockets)
	}
	if item.FromPeer != nil && item.FromPeer.Exact() {
		c.Table.Imports[service.Name(item.FromPeer.Service)] = true
	}
	if item.Import != nil {
		c.Table.Imports[service.Name(item.Import.Service)] = true
		for _, port := range item.Import.Ports {
			c.Table.ImportPorts[port.TargetPort] = true
		}
	}
}

// Suppose makes decisions use a fact in place of the content of a facts ConfigMap.
func (c *Catalog) Suppose(configMap string, fact *condition.Fact) {
	c.Table.SetFacts(configMap, fact, func(string) {})
}

// Item returns the one of that name, or the zero Item.
func (c *Catalog) Item(name string) Item {
	if i, found := slices.BinarySearchFunc(c.Items, name, func(item Item, name string) int { return cmp.Compare(item.Name, name) }); found {
		return c.Items[i]
	}
	return Item{}
}

// KeysOf returns the lines that may admit a user: their own, then those of CAs for anyone.
func (c *Catalog) KeysOf(user string) []*access.Key {
	return slices.Concat(c.keys[user], c.keys[access.AnyUser])
}

// EntriesOf returns the entries that name a user or a group.
func (c *Catalog) EntriesOf(subject access.Subject) []*access.Entry { return c.entries[subject] }

// EntriesFor returns a subject's entries and, for a user, those of the groups that
// any of their keys or sign-ins brings.
func (c *Catalog) EntriesFor(subject access.Subject) []*access.Entry {
	entries := slices.Clone(c.entries[subject])
	if subject.Group {
		return entries
	}
	var groups []string
	for _, key := range c.KeysOf(subject.Name) {
		groups = append(groups, key.Groups...)
	}
	for _, s := range c.signIns[subject.Name] {
		groups = append(groups, c.groupsOf(s)...)
	}
	for i, group := range groups {
		if !slices.Contains(groups[:i], group) {
			entries = append(entries, c.entries[access.Subject{Name: group, Group: true}]...)
		}
	}
	return entries
}

// HasMembers reports whether any key or sign-in brings a group.
func (c *Catalog) HasMembers(group string) bool { return c.groups[group] }

// SuggestUser returns " (did you mean NAME?)" if another user's name is similar, or "".
func (c *Catalog) SuggestUser(name string) string { return suggest(name, c.Users(), "") }

// SuggestGroup is SuggestUser for the groups that have members.
func (c *Catalog) SuggestGroup(name string) string {
	return suggest(name, slices.Sorted(maps.Keys(c.groups)), "group:")
}

func suggest(name string, known []string, prefix string) string {
	const shortest = 3 // any two shorter names would count as similar
	others := slices.DeleteFunc(known, func(other string) bool { return other == name || len(other) < shortest })
	if near := spelling.Nearest(name, others); near != "" {
		return " (did you mean " + prefix + near + "?)"
	}
	return ""
}

// Unknown returns a sentence if no ConfigMap gives the subject a key or a grant, or "". A lock
// does not count, as it may contain the same typo. where names the place of the ConfigMaps, if it is set.
func (c *Catalog) Unknown(subject access.Subject, where string) string {
	if where != "" {
		where = " in " + where
	}
	switch {
	case slices.ContainsFunc(c.entries[subject], (*access.Entry).HasGrants):
	case c.MaySignIn(subject):
		return c.misspelt(subject, where)
	case subject.Group && !c.groups[subject.Name]:
		return subject.String() + " has no member and no grant" + where + c.SuggestGroup(subject.Name)
	case !subject.Group && c.keys[subject.Name] == nil:
		if c.keys[access.AnyUser] != nil {
			where += ", but a CA may admit any name"
		}
		return subject.Name + " has no key and no grant" + where + c.SuggestUser(subject.Name)
	}
	return ""
}

// misspelt is Unknown for a name that an issuer may give. Such a name need not be in any ConfigMap, so only a near miss is worth a word.
func (c *Catalog) misspelt(subject access.Subject, where string) string {
	known, hint := c.groups[subject.Name], c.SuggestGroup(subject.Name)
	if !subject.Group {
		known, hint = c.keys[subject.Name] != nil || len(c.SignIns(subject.Name, time.Time{})) > 0, c.SuggestUser(subject.Name)
	}
	if known || hint == "" {
		return ""
	}
	return "no grant names " + subject.String() + where + ", though a provider may give that name" + hint
}

// Restricts reports whether a group has a deny or is locked.
func (c *Catalog) Restricts(group string) bool {
	return slices.ContainsFunc(c.EntriesOf(access.Subject{Name: group, Group: true}), (*access.Entry).Restricts) ||
		slices.ContainsFunc(c.Items, func(item Item) bool {
			return item.Authorized != nil && slices.Contains(item.Authorized.Locked, access.Party{Group: group})
		})
}

// Users returns all who have a key, a sign-in or an entry, sorted.
func (c *Catalog) Users() []string {
	users := slices.AppendSeq(slices.Collect(maps.Keys(c.keys)), maps.Keys(c.signIns))
	for subject := range c.entries {
		if !subject.Group {
			users = append(users, subject.Name)
		}
	}
	slices.Sort(users)
	return slices.Compact(users)
}
