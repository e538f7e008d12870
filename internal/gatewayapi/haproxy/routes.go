package haproxy

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// routes are what the maps of hosts, paths and programs hold.
type routes struct {
	hosts, paths, programs map[string]string
	wildcards              []Pair
	headerRules            headerRules // those of the running configuration

	tables map[hostKey]*heldTable
	round  int // counts the updates

	// users counts the references to each piece of a program, and unusedSince has the time when a piece lost its last one.
	users       map[string]int
	unusedSince map[string]time.Time
}

type heldTable struct {
	table
	round     int       // the last in which the Model had the host
	goneSince time.Time // zero while requests can find the host
}

func newRoutes(rules headerRules) routes {
	return routes{
		headerRules: rules,
		hosts:       map[string]string{}, paths: map[string]string{}, programs: map[string]string{}, wildcards: []Pair{noWildcard},
		tables: map[hostKey]*heldTable{}, users: map[string]int{}, unusedSince: map[string]time.Time{},
	}
}

// noWildcard matches no request. HAProxy clears its lookup cache only when a commit deletes an entry, so the map must never be
// empty.
var noWildcard = Pair{"|", "-"}

// update orders its steps so that, after each one, a request follows either its old route or its new one. So specific hosts are
// added before broader ones change, and are removed only afterwards.
func (r *routes) update(api *runtimeAPI, m *Model) {
	r.round++
	var added, gone []hostKey
	changed := map[hostKey][]*Match{}
	for key, matches := range hostsOf(m) {
		held := r.tables[key]
		if held == nil || !held.goneSince.IsZero() {
			held = cmp.Or(held, &heldTable{})
			r.tables[key], held.goneSince, added = held, time.Time{}, append(added, key)
			r.setPaths(api, key, matches)
		} else if !slices.Equal(held.matches, matches) {
			changed[key] = matches
		}
		held.round = r.round
	}
	for _, key := range added {
		if key.exact() {
			api.put(hostsMap, r.hosts, key.lookup(), key.id())
		}
	}
	if slices.ContainsFunc(added, hostKey.wild) {
		r.setWildcards(api)
	}
	for key, matches := range changed {
		r.setPaths(api, key, matches)
	}
	for key, held := range r.tables {
		if held.round != r.round && held.goneSince.IsZero() {
			held.goneSince, gone = time.Now(), append(gone, key)
		}
	}
	if slices.ContainsFunc(gone, hostKey.wild) {
		r.setWildcards(api)
	}
	for _, key := range gone {
		if key.exact() {
			api.remove(hostsMap, r.hosts, key.lookup())
		}
	}
}

func (r *routes) setWildcards(api *runtimeAPI) {
	r.wildcards = []Pair{noWildcard}
	for key, held := range r.tables {
		if key.wild() && held.goneSince.IsZero() {
			r.wildcards = append(r.wildcards, Pair{key.lookup(), key.id()})
		}
	}
	slices.SortFunc(r.wildcards, func(a, b Pair) int { return cmp.Or(len(b.Name)-len(a.Name), cmp.Compare(a.Name, b.Name)) })
	api.replace(wildcardsMap, r.wildcards)
}

// setPaths writes long paths first and deletes them last, for the same reason.
func (r *routes) setPaths(api *runtimeAPI, key hostKey, matches []*Match) {
	held := r.tables[key]
	old, id := held.table, key.id()
	held.table = tableOf(matches, old, r.headerRules)
	for _, path := range slices.Backward(differing(held.table, old)) {
		for name, piece := range held.paths[path].pieces {
			api.put(programsMap, r.programs, name, piece)
			r.users[name]++
			delete(r.unusedSince, name)
		}
		api.put(pathsMap, r.paths, id+path, held.paths[path].value)
	}
	for _, path := range differing(old, held.table) {
		if _, stays := held.paths[path]; !stays {
			api.remove(pathsMap, r.paths, id+path)
		}
		for name := range old.paths[path].pieces {
			r.users[name]--
			if r.users[name] == 0 {
				delete(r.users, name)
				r.unusedSince[name] = time.Now()
			}
		}
	}
}

// differing returns the paths of t that other lacks or maps differently, each after its prefixes.
func differing(t, other table) (paths []string) {
	for path, e := range t.paths {
		if other.paths[path].value != e.value {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// sweep removes the entries that no request in progress can still look up.
func (r *routes) sweep(api *runtimeAPI) {
	for key, held := range r.tables {
		if pastQuarantine(held.goneSince) {
			r.setPaths(api, key, nil)
			delete(r.tables, key)
		}
	}
	maps.DeleteFunc(r.unusedSince, func(name string, since time.Time) bool {
		if pastQuarantine(since) {
			api.remove(programsMap, r.programs, name)
		}
		return r.programs[name] == ""
	})
}

func pastQuarantine(since time.Time) bool { return !since.IsZero() && time.Since(since) > quarantine }
