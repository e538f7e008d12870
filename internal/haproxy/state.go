package haproxy

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
)

// A state is what the running HAProxy holds.
type state struct {
	skeleton     string
	certificates map[string]string // by file
	tables
	backends map[string]string
	pool     *pool

	unusedSince map[string]time.Time // of pieces of programs
}

func newState(m *Model) *state {
	s := &state{
		skeleton: skeleton(m), certificates: certificatesOf(m), tables: tablesOf(m, tables{}),
		backends: map[string]string{}, pool: newPool(m.Backends), unusedSince: map[string]time.Time{},
	}
	for id, slot := range s.pool.byHolder {
		s.backends[string(id)] = slot.Name
	}
	return s
}

var errNeedsReload = errors.New("listeners, settings or the size of the pool have changed")

// update goes from the end of a request's way to its start, so that whatever is named
// exists already. After an error, the state no longer tells what HAProxy holds.
func (s *state) update(api *runtimeAPI, m *Model) error {
	if skeleton(m) != s.skeleton {
		return errNeedsReload
	}
	for id, backend := range m.Backends {
		slot := s.pool.slotOf(id, backend)
		if slot == nil {
			return errNeedsReload
		}
		slot.serve(api, backend)
		api.put(backendsMap, s.backends, string(id), slot.Name)
	}
	for id, slot := range s.pool.byHolder {
		if _, named := m.Backends[id]; !named && slot.idleSince.IsZero() {
			slot.idleSince = time.Now()
		}
	}

	next := tablesOf(m, s.tables)
	for key, piece := range next.programs {
		api.put(programsMap, s.programs, key, piece)
		delete(s.unusedSince, key)
	}
	for key, entry := range next.paths {
		api.put(pathsMap, s.paths, key, entry)
	}
	for key, id := range next.hosts {
		api.put(hostsMap, s.hosts, key, id)
	}
	if !slices.Equal(s.wildcards, next.wildcards) {
		s.wildcards = next.wildcards
		api.replace(wildcardsMap, next.wildcards)
	}
	api.keepOnly(hostsMap, s.hosts, next.hosts)
	api.keepOnly(pathsMap, s.paths, next.paths)
	for key := range s.programs {
		if _, used := next.programs[key]; !used && s.unusedSince[key].IsZero() {
			s.unusedSince[key] = time.Now()
		}
	}

	for file, pem := range certificatesOf(m) {
		if s.certificates[file] != pem {
			s.certificates[file] = pem
			api.expect("Transaction", "set ssl cert "+file+" <<\n"+strings.TrimSpace(pem)+"\n")
			api.expect("Success", "commit ssl cert "+file)
		}
	}
	return api.err
}

// sweep lets go of what has been out of use for long enough.
func (s *state) sweep(api *runtimeAPI) error {
	maps.DeleteFunc(s.unusedSince, func(key string, since time.Time) bool {
		if time.Since(since) > quarantine {
			api.remove(programsMap, s.programs, key)
		}
		return s.programs[key] == ""
	})
	for id, slot := range s.pool.byHolder {
		if !slot.idleSince.IsZero() && time.Since(slot.idleSince) > quarantine {
			api.remove(backendsMap, s.backends, string(id))
			slot.serve(api, Backend{})
			slot.holder = ""
			delete(s.pool.byHolder, id)
		}
	}
	for _, slot := range s.pool.slots {
		slot.sweep(api)
	}
	return api.err
}
