package changes

import (
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
)

// A difference writes what one table has gained and lost since an earlier one, object by object.
type difference struct {
	was, now side
	out      *lines
	headerOf func(enforce.ConfigMapID) format.Line
}

// A side is one of the two tables.
type side struct {
	*access.Table
	servicesByNamespace func() map[string][]*service.Service // computed only if an entry with a selector has changed
}

func newDifference(was, now *access.Table, out *lines, headerOf func(enforce.ConfigMapID) format.Line) difference {
	return difference{side{was, sync.OnceValue(was.ServicesByNamespace)}, side{now, sync.OnceValue(now.ServicesByNamespace)}, out, headerOf}
}

// configMaps writes the edits of ConfigMaps. restateSignIns, if set, is called during an edit with the records that it may affect.
func (d difference) configMaps(restateSignIns func(records []string)) {
	for _, name := range d.now.ChangedAuthorized(d.was.Table) {
		was, now := d.was.AuthorizedIn(name), d.now.AuthorizedIn(name)
		id := enforce.ConfigMapID{Kind: configmap.Authorized, Name: name}
		if peer, isPeer := strings.CutPrefix(name, access.PeerPrefix); isPeer {
			id = enforce.ConfigMapID{Kind: configmap.Peer, Name: peer}
		}
		d.out.begin(d.headerOf(id))
		d.out.replace(authorizedItems(was), authorizedItems(now))
		if restateSignIns != nil {
			restateSignIns(d.signInsListedIn(was, now))
		}
	}
	for _, name := range d.now.ChangedAllows(d.was.Table) {
		d.out.begin(d.headerOf(enforce.ConfigMapID{Kind: configmap.Allows, Name: name}))
		d.allows(name)
	}
	for _, name := range d.changedIssuers() {
		d.out.begin(d.headerOf(enforce.ConfigMapID{Kind: configmap.Issuer, Name: name}))
		d.out.replace(issuerItems(d.was.Issuer(name)), issuerItems(d.now.Issuer(name)))
		if restateSignIns != nil {
			restateSignIns(slices.DeleteFunc(d.unchangedSignIns(d.now.ChangedSignIns(access.NewTable())), func(record string) bool {
				return d.now.SignInIn(record).Issuer != name
			}))
		}
	}
}

// allows compares only the subjects whose entries the table has replaced.
func (d difference) allows(configMap string) {
	replacedIn := func(from, other side) map[access.Subject][]*access.Entry {
		bySubject := map[access.Subject][]*access.Entry{}
		for _, entry := range from.EntriesIn(configMap) {
			if !other.HasEntry(entry) {
				bySubject[entry.Subject] = append(bySubject[entry.Subject], entry)
			}
		}
		return bySubject
	}
	was, now := replacedIn(d.was, d.now), replacedIn(d.now, d.was)
	subjects := slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(now))
	slices.SortFunc(subjects, func(a, b access.Subject) int { return strings.Compare(a.String(), b.String()) })
	for _, subject := range slices.Compact(subjects) {
		d.out.replace(d.was.entryItems(was[subject]), d.now.entryItems(now[subject]))
	}
}

func (d difference) changedIssuers() (names []string) {
	for _, i := range slices.Concat(d.was.Issuers(), d.now.Issuers()) {
		if d.was.Issuer(i.Name) != d.now.Issuer(i.Name) && !slices.Contains(names, i.Name) {
			names = append(names, i.Name)
		}
	}
	return names
}

// signInsListedIn returns the sign-ins whose names a ConfigMap takes or gives up.
func (d difference) signInsListedIn(versions ...*access.Authorized) (records []string) {
	for _, a := range versions {
		if a == nil {
			continue
		}
		for _, user := range a.Users {
			records = append(records, d.now.SignInRecordsOf(user)...)
		}
	}
	return d.unchangedSignIns(records)
}

// unchangedSignIns leaves out the records that have changed themselves, and so get lines of their own.
func (d difference) unchangedSignIns(records []string) []string {
	return slices.DeleteFunc(records, func(record string) bool { return d.was.SignInIn(record) != d.now.SignInIn(record) })
}

// services writes what changed Services mean for the entries that both tables have. allows has covered the other entries.
func (d difference) services() {
	for _, name := range d.now.ChangedServices(d.was.Table) {
		selected := func(in side) iter.Seq[format.Item] {
			svc := in.LookupService(name)
			return func(yield func(format.Item) bool) {
				for entry, grant := range d.now.SelectorsOf(name.Namespace) {
					item, isSelected := in.selectedItem(entry, grant, svc)
					if isSelected && d.was.HasEntry(entry) && !yield(item) {
						return
					}
				}
			}
		}
		d.out.begin(serviceHeader(name, d.was.LookupService(name), d.now.LookupService(name)))
		d.out.replace(selected(d.was), selected(d.now))
	}
}

// serviceHeader names those who set the labels that are new. Kubernetes does not record who removed one.
func serviceHeader(name service.Name, was, now *service.Service) (header format.Line) {
	header.Service, header.Deleted = name.String(), now == nil || now.Deleting
	if header.Deleted {
		return header
	}
	var managers []string
	for key, manager := range now.LabelledBy {
		isNew := was == nil
		if !isNew {
			value, had := was.Labels[key]
			isNew = !had || value != now.Labels[key]
		}
		if isNew {
			managers = append(managers, manager)
		}
	}
	if managers != nil {
		slices.Sort(managers)
		header.Author, header.AuthorFrom = strings.Join(slices.Compact(managers), ", "), format.FieldManager
	}
	return header
}
