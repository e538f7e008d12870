package edit

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// Prune removes the grants that have expired. No decision changes, so it keeps the deny and the lock of an expired entry.
func (d *Draft) Prune() {
	for _, item := range d.catalog().Items {
		if item.Kind != configmap.Allows {
			continue
		}
		// Removing an entry could repair the ConfigMap, and so bring void grants into force or lift the lock of an unreadable restriction.
		if configmap.Invalid(item.Problems) {
			d.note("%s is invalid, so it is not pruned (see postern check)", item.Name)
			continue
		}
		if expired := d.prunable(item); expired != nil {
			d.pruneEntries(item, expired)
		}
	}
}

func (d *Draft) prunable(item catalog.Item) (expired []*access.Entry) {
	for _, entry := range item.Entries {
		switch {
		case !entry.HasGrants() || catalog.PeriodOf(entry, d.now) != catalog.Expired:
		case slices.ContainsFunc(entry.Dial, isPortal):
			d.note("the expired grant to %s in %s is kept, because it still withholds the portal at %s",
				entry.Subject, item.Name, access.PortalTarget)
		default:
			expired = append(expired, entry)
		}
	}
	return expired
}

func isPortal(p access.Pattern) bool {
	return p.HostName() == access.PortalTarget.Host && p.OnlyPort() == access.PortalTarget.Port
}

// pruneEntries checks with the gateway's parser that the edited text says exactly what it did, without the expired grants.
func (d *Draft) pruneEntries(item catalog.Item, expired []*access.Entry) {
	subjects, want := map[string]bool{}, statements(item.Entries)
	for _, entry := range expired {
		subjects[entry.Subject.String()] = true
	}
	maps.DeleteFunc(want, func(s statement, _ bool) bool { return s.action != "" && subjects[s.subject.String()] })

	edited := d.is[item.Name].DeepCopy()
	edited.Data[access.AllowsKey] = withoutGrantsOf(edited.Data[access.AllowsKey], func(key string) bool { return subjects[key] }, everyGrant)
	if edited.Data[access.AllowsKey] == "" {
		delete(edited.Data, access.AllowsKey)
	}
	if after := d.parseAllows(edited); configmap.Invalid(after.Problems) || !maps.Equal(statements(after.Entries), want) {
		d.skip("%s cannot be edited without changing what else it says: edit it by hand", item.Name)
		return
	}
	if len(edited.Data)+len(edited.BinaryData) == 0 {
		edited = nil
	}
	d.set(item.Name, edited)
	if d.is[item.Name] == edited {
		d.summarisePruned(expired)
	}
}

func (d *Draft) summarisePruned(expired []*access.Entry) {
	for _, entry := range expired {
		for _, g := range catalog.GrantsIn(entry, d.now) {
			d.Summary = append(d.Summary, fmt.Sprintf("expired at %s: the grant to %s to %s %s (in %s)",
				g.Expires.Format(time.RFC3339), g.Subject, g.Action, g.What(), g.ConfigMap))
		}
		if entry.Restricts() {
			d.note("the restrictions of %s in %s are kept, because expires ends only grants", entry.Subject, entry.ConfigMap)
		}
	}
}
