package haproxy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
)

// The maps. A request goes host -> path -> (program ->) backend; route.lua reads programs.
const (
	hostsMap     = "hosts.map"     // HOST|PORT -> a host's ID
	wildcardsMap = "wildcards.map" // .SUFFIX|PORT -> a host's ID; the first that fits wins
	pathsMap     = "paths.map"     // ID/PREFIX/ or ID/PATH/? -> a backend, or ! and a program's ID
	programsMap  = "programs.map"  // ID.N -> the Nth piece of a program
	backendsMap  = "backends.map"  // a backend -> its slot in the pool
)

// pieceSize keeps a command well inside HAProxy's buffer.
const pieceSize = 8000

// tables are a Model's routes, as the maps hold them.
type tables struct {
	hosts, paths, programs map[string]string
	wildcards              []Pair
}

func tablesOf(m *Model, like tables) tables {
	t := tables{hosts: make(map[string]string, len(like.hosts)), paths: make(map[string]string, len(like.paths)), programs: make(map[string]string, len(like.programs))}
	for _, frontend := range m.Frontends {
		port := "|" + strconv.Itoa(int(frontend.Port))
		if frontend.TCP != nil {
			t.paths[port+"|/"] = t.entry([]*Match{{Action: frontend.TCP}})
		}
		for _, host := range frontend.Hosts {
			id := host.Name + port + "|"
			if suffix, wild := strings.CutPrefix(host.Name, "*"); wild || host.Name == "" {
				t.wildcards = append(t.wildcards, Pair{suffix + port, id})
			} else {
				t.hosts[host.Name+port] = id
			}
			t.addPaths(id, host.Matches)
		}
	}
	slices.SortFunc(t.wildcards, func(a, b Pair) int { return cmp.Or(cmp.Compare(len(b.Name), len(a.Name)), cmp.Compare(a.Name, b.Name)) })
	return t
}

func (m *Match) key() string {
	if m.Exact {
		return m.Path + "/?"
	}
	return m.Path + "/"
}

func (m *Match) conditional() bool { return m.Method != "" || len(m.Headers)+len(m.Query) > 0 }

// addPaths gives each path every match that could fit a request which finds it, so that
// one lookup of the longest prefix is enough.
func (t *tables) addPaths(host string, matches []*Match) {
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
			if candidates = append(candidates, matches[rank]); !matches[rank].conditional() {
				break
			}
		}
		t.paths[host+key] = t.entry(candidates)
	}
}

// entry spares a plain route the program, and so Lua.
func (t *tables) entry(candidates []*Match) string {
	if m := candidates[0]; !m.conditional() && m.plain() {
		return string(m.Targets[0].Backend)
	}
	var p program
	for _, match := range candidates {
		p.match(match)
	}
	sum := sha256.Sum256(p)
	id := hex.EncodeToString(sum[:12]) // by content, so that a route changes in one step
	for n := 0; n*pieceSize < len(p); n++ {
		t.programs[id+"."+strconv.Itoa(n)] = string(p[n*pieceSize : min(len(p), (n+1)*pieceSize)])
	}
	return "!" + id
}

func (e Edits) none() bool { return len(e.Request)+len(e.Response) == 0 }

func (a *Action) plain() bool {
	return a.Redirect == nil && a.Hostname == "" && a.NewPath == nil && a.Timeout == 0 && a.none() &&
		len(a.Targets) == 1 && a.Targets[0].Backend != "" && a.Targets[0].Weight > 0 && a.Targets[0].none()
}

// A program is nested lists in brackets. Each text in it is hexadecimal and ends with a
// comma, so nothing that a user wrote can be taken for anything but text.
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
