package haproxy

import (
	"errors"
	"strings"
	"time"
)

// A state is what the running HAProxy holds.
type state struct {
	skeleton     string
	certificates map[string]string // by file
	routes
	backends map[string]string
	pool     *pool
}

func newState(m *Model) *state {
	s := &state{
		skeleton: skeleton(m), certificates: certificatesOf(m), routes: newRoutes(mostCommonHeaderRules(m)),
		backends: map[string]string{}, pool: newPool(m.Backends),
	}
	s.routes.update(&runtimeAPI{err: errNeedsReload}, m) // the error suppresses the commands, because the files will have the entries
	for id, slot := range s.pool.byHolder {
		s.backends[string(id)] = slot.Name
	}
	return s
}

var errNeedsReload = errors.New("listeners, settings or the size of the pool have changed")

// update changes backends before the routes that use them, so that every reference is valid. After an error, the state no longer
// matches HAProxy's.
func (s *state) update(api *runtimeAPI, m *Model) error {
	if skeleton(m) != s.skeleton {
		return errNeedsReload
	}
	for id, backend := range m.Backends {
		slot := s.pool.slotOf(id, backend)
		if slot == nil {
			return errNeedsReload
		}
		slot.idleSince = time.Time{}
		slot.setServers(api, backend)
		api.put(backendsMap, s.backends, string(id), slot.Name)
	}
	for id, slot := range s.pool.byHolder {
		if _, named := m.Backends[id]; !named && slot.idleSince.IsZero() {
			slot.idleSince = time.Now()
		}
	}

	s.routes.update(api, m)

	for file, pem := range certificatesOf(m) {
		if s.certificates[file] != pem {
			s.certificates[file] = pem
			api.expect("Transaction", "set ssl cert "+file+" <<\n"+strings.TrimSpace(pem)+"\n")
			api.expect("Success", "commit ssl cert "+file)
		}
	}
	return api.err
}

// sweep removes what has been unused for long enough.
func (s *state) sweep(api *runtimeAPI) error {
	s.routes.sweep(api)
	for id, slot := range s.pool.byHolder {
		expired := pastQuarantine(slot.idleSince)
		if expired {
			slot.setServers(api, Backend{})
		}
		// A slot is freed only when it is empty, because a request that is still in it may be retried on the servers that it has
		// then.
		slot.sweep(api)
		if expired && len(slot.servers) == 0 {
			api.remove(backendsMap, s.backends, string(id))
			slot.holder = ""
			delete(s.pool.byHolder, id)
		}
	}
	return api.err
}
