package haproxy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// The maps. A request goes host -> path -> (program ->) backend; route.lua reads programs.
const (
	hostsMap     = "hosts.map"     // HOST|PORT -> a host's ID
	wildcardsMap = "wildcards.map" // .SUFFIX|PORT -> a host's ID; the first that fits wins
	pathsMap     = "paths.map"     // ID/PREFIX/ or ID/PATH/? -> a backend with any values for headerRules, or ! and a program's ID
	programsMap  = "programs.map"  // ID.N -> the Nth piece of a program
	backendsMap  = "backends.map"  // a backend -> its slot in the pool
)

// pieceSize keeps a command well inside HAProxy's buffer.
const pieceSize = 8000

// A hostKey names a host on a port. A TCP frontend is one host, which no map lists.
type hostKey struct {
	name string
	port uint16
	tcp  bool
}

func (k hostKey) id() string { return k.name + "|" + strconv.Itoa(int(k.port)) + "|" }

// lookup is the key in hostsMap or, for a wildcard, in wildcardsMap.
func (k hostKey) lookup() string { return strings.TrimPrefix(strings.TrimSuffix(k.id(), "|"), "*") }

func (k hostKey) wild() bool  { return !k.tcp && (k.name == "" || k.name[0] == '*') }
func (k hostKey) exact() bool { return !k.tcp && !k.wild() }

// A table is one host's routes, as the maps hold them.
type table struct {
	matches []*Match
	paths   map[string]entry
}

// An entry is what a path leads to.
type entry struct {
	candidates []*Match
	value      string // as pathsMap has it
	program    string
}

// pieces yields the entry's part of programsMap.
func (e entry) pieces(yield func(key, piece string) bool) {
	for n := 0; n*pieceSize < len(e.program); n++ {
		if !yield(e.value[1:]+"."+strconv.Itoa(n), e.program[n*pieceSize:min(len(e.program), (n+1)*pieceSize)]) {
			return
		}
	}
}

// hostsOf yields the matches of each host.
func hostsOf(m *Model) iter.Seq2[hostKey, []*Match] {
	return func(yield func(hostKey, []*Match) bool) {
		for _, f := range m.Frontends {
			if f.TCP != nil && !yield(hostKey{port: f.Port, tcp: true}, []*Match{{Action: f.TCP}}) {
				return
			}
			for _, host := range f.Hosts {
				if !yield(hostKey{name: host.Name, port: f.Port}, host.Matches) {
					return
				}
			}
		}
	}
}

func (m *Match) key() string {
	if m.Exact {
		return m.Path + "/?"
	}
	return m.Path + "/"
}

func (m *Match) conditional() bool { return m.Method != "" || len(m.Headers)+len(m.Query) > 0 }

// tableOf gives each path every match that could apply to a request for that path, so that one longest-prefix lookup is enough. It
// reuses the entries that have not changed.
func tableOf(matches []*Match, old table, rules headerRules) table {
	t := table{matches, make(map[string]entry, len(matches))}
	ranks := make(map[string][]int, len(matches))
	for rank, match := range matches {
		key := match.key()
		ranks[key] = append(ranks[key], rank)
	}
	var found []int
	var candidates []*Match
	for key := range ranks {
		found, candidates = found[:0], candidates[:0]
		for end := 1; end <= len(key); end++ {
			if key[end-1] == '/' || end == len(key) {
				found = append(found, ranks[key[:end]]...)
			}
		}
		slices.Sort(found)
		for _, rank := range found {
			candidates = append(candidates, matches[rank])
			if !matches[rank].conditional() {
				break
			}
		}
		if e := old.paths[key]; slices.Equal(e.candidates, candidates) {
			t.paths[key] = e
		} else {
			t.paths[key] = entryOf(slices.Clone(candidates), rules)
		}
	}
	return t
}

// entryOf avoids a program, and so Lua, if the route does not need one.
func entryOf(candidates []*Match, rules headerRules) entry {
	if m := candidates[0]; m.direct() {
		if values, ok := rules.valuesFor(m.Edits); ok {
			return entry{candidates: candidates, value: string(m.Targets[0].Backend) + values}
		}
	}
	var p program
	for _, match := range candidates {
		p.match(match)
	}
	sum := sha256.Sum256(p) // named by content, so that a route changes in one step
	return entry{candidates, "!" + hex.EncodeToString(sum[:12]), string(p)}
}

func (e Edits) none() bool { return len(e.Request)+len(e.Response) == 0 }

// direct reports whether all its requests go to one backend, with no change but m.Edits.
func (m *Match) direct() bool {
	return !m.conditional() && m.Redirect == nil && m.Hostname == "" && m.NewPath == nil && m.Timeout == 0 &&
		len(m.Targets) == 1 && m.Targets[0].Backend != "" && m.Targets[0].Weight > 0 && m.Targets[0].none()
}

// A program is nested lists in brackets. Each text in it is hexadecimal and ends with a comma, so that user input can never be
// interpreted as syntax.
type program []byte

func (p *program) texts(texts ...string) {
	for _, text := range texts {
		*p = append(hex.AppendEncode(*p, []byte(text)), ',')
	}
}

func list[T any](p *program, items []T, each func(T)) {
	*p = append(*p, '[')
	for _, item := range items {
		*p = append(*p, '[')
		each(item)
		*p = append(*p, ']')
	}
	*p = append(*p, ']')
}

func (p *program) edits(e Edits) {
	for _, edits := range [][]Edit{e.Request, e.Response} {
		list(p, edits, func(edit Edit) { p.texts(string(edit.Verb), edit.Name, edit.Value) })
	}
}

// match writes the fields in the order in which route.lua names them.
func (p *program) match(m *Match) {
	redirect, newPath, replaces := cmp.Or(m.Redirect, &Redirect{}), cmp.Or(m.NewPath, &NewPath{}), ""
	if newPath.Whole {
		replaces = "whole"
	} else if m.NewPath != nil {
		replaces = "prefix"
	}
	*p = append(*p, '[')
	p.texts(m.Path, m.Method, m.Hostname, replaces, newPath.Path, strconv.FormatInt(m.Timeout.Milliseconds(), 10),
		strconv.Itoa(redirect.Status), redirect.Scheme, strconv.Itoa(int(redirect.Port)))
	for _, pairs := range [][]Pair{m.Headers, m.Query} {
		list(p, pairs, func(pair Pair) { p.texts(pair.Name, pair.Value) })
	}
	p.edits(m.Edits)
	list(p, m.Targets, func(target Target) {
		p.texts(string(target.Backend), strconv.Itoa(target.Weight))
		p.edits(target.Edits)
	})
	*p = append(*p, ']')
}
