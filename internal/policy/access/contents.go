package access

// This file lists what a table holds, and how it differs from an earlier one. Against a NewTable, everything differs.

import (
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/postern-dev/postern/internal/policy/service"
)

// changedKeys yields the keys whose values may differ between two versions of an index. It skips the shards that they share, so it takes
// time in proportion to the edits between them.
func changedKeys[K comparable, V any](was, now *index[K, V]) iter.Seq[K] {
	listsOf := func(s *shard[K, V]) map[K]list[V] {
		if s == nil {
			return nil
		}
		return s.lists
	}
	return func(yield func(K) bool) {
		for i := range shardCount {
			if was.shards[i] == now.shards[i] {
				continue
			}
			before, after := listsOf(was.shards[i]), listsOf(now.shards[i])
			for key, l := range after {
				if before[key].madeBy != l.madeBy && !yield(key) {
					return
				}
			}
			for key := range before {
				if _, stays := after[key]; !stays && !yield(key) {
					return
				}
			}
		}
	}
}

// WithoutAddresses returns a copy that is good only for listing its contents. It lacks the addresses of Services, which change often, so
// keeping many such copies costs little.
func (t *Table) WithoutAddresses() *Table {
	c := *t
	c.clusterIPs, c.endpoints = index[netip.Addr, *service.Service]{}, index[netip.Addr, struct{}]{}
	c.slices, c.facts = index[string, *service.Slice]{}, nil
	return &c
}

// ChangedAuthorized returns the names of the authorized ConfigMaps that may differ from those of an earlier table, sorted.
func (t *Table) ChangedAuthorized(was *Table) []string {
	return slices.Sorted(changedKeys(&was.authorized, &t.authorized))
}

// ChangedAllows is like ChangedAuthorized.
func (t *Table) ChangedAllows(was *Table) []string {
	return slices.Sorted(changedKeys(&was.allows, &t.allows))
}

// ChangedSignIns is like ChangedAuthorized, for the names of records.
func (t *Table) ChangedSignIns(was *Table) []string {
	return slices.Sorted(changedKeys(&was.signIns, &t.signIns))
}

// ChangedRequests is like ChangedSignIns, for the requests for approval.
func (t *Table) ChangedRequests(was *Table) []string {
	return slices.Sorted(changedKeys(&was.requests, &t.requests))
}

// ChangedServices returns the Services that selectors may pick differently than in an earlier table, sorted.
func (t *Table) ChangedServices(was *Table) []service.Name {
	changed := slices.AppendSeq(slices.Collect(changedKeys(&was.services, &t.services)), changedKeys(&was.slicesOf, &t.slicesOf))
	if !maps.Equal(was.Imports, t.Imports) {
		changed = slices.AppendSeq(slices.AppendSeq(changed, maps.Keys(was.Imports)), maps.Keys(t.Imports))
	}
	if !slices.Equal(was.unreadable, t.unreadable) {
		for svc := range t.services.all() {
			changed = append(changed, svc.Name)
		}
	}
	changed = slices.DeleteFunc(changed, func(name service.Name) bool { return t.selectors.get(name.Namespace) == nil })
	slices.SortFunc(changed, compareNames)
	return slices.Compact(changed)
}

func compareNames(a, b service.Name) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// AuthorizedIn returns what an authorized ConfigMap says, or nil.
func (t *Table) AuthorizedIn(configMap string) *Authorized { return t.authorized.only(configMap) }

// EntriesIn returns the entries of an allows ConfigMap. A subject whose entries an edit did not change keeps the same pointers.
func (t *Table) EntriesIn(configMap string) []*Entry { return t.allows.only(configMap) }

// HasEntry reports whether the table holds that very entry.
func (t *Table) HasEntry(entry *Entry) bool {
	held := t.entries.get(entry.Subject)
	start, end := span(held, entry.ConfigMap)
	return slices.ContainsFunc(held[start:end], func(e indexed[*Entry]) bool { return e.value == entry })
}

// SelectorsOf yields the items of services that name a namespace, each with its entry.
func (t *Table) SelectorsOf(namespace string) iter.Seq2[*Entry, *ServiceGrant] {
	return func(yield func(*Entry, *ServiceGrant) bool) {
		for _, s := range t.selectors.get(namespace) {
			held := t.entries.get(s.value.subject)
			start, end := span(held, s.source)
			for _, entry := range held[start:end] {
				if slices.Contains(entry.value.Services, s.value.ServiceGrant) && !yield(entry.value, s.value.ServiceGrant) {
					return
				}
			}
		}
	}
}

// ServicesByNamespace returns all Services, sorted by name.
func (t *Table) ServicesByNamespace() map[string][]*service.Service {
	byNamespace := map[string][]*service.Service{}
	for _, svc := range slices.SortedFunc(t.services.all(), func(a, b *service.Service) int { return compareNames(a.Name, b.Name) }) {
		byNamespace[svc.Name.Namespace] = append(byNamespace[svc.Name.Namespace], svc)
	}
	return byNamespace
}

// SelectedPorts returns the ports at which an item of services grants a Service, sorted. svc may be nil.
func (t *Table) SelectedPorts(grant *ServiceGrant, svc *service.Service) (numbers []uint16) {
	if !grant.Picks(svc) || !t.selectable(svc) {
		return nil
	}
	for _, client := range t.ClientPorts(svc) {
		port, found := t.portOf(svc, client.Number)
		if found && (grant.coversPort(port) || grant.coversPort(service.Port{Number: client.Number})) {
			numbers = append(numbers, client.Number)
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// SignInIn returns the sign-in of a record, or nil.
func (t *Table) SignInIn(record string) *SignIn {
	if held := t.signIns.only(record); held != nil {
		return held.SignIn
	}
	return nil
}

// SignInRecordsOf returns the records of the sign-ins under a name, in any letter case.
func (t *Table) SignInRecordsOf(user string) (records []string) {
	for _, held := range t.signInsByUser.get(Subject{Name: user}.lower().Name) {
		records = append(records, held.source)
	}
	return records
}

// Options returns the options of the key's line, as they were written.
func (k *Key) Options() string { return k.optionText }
