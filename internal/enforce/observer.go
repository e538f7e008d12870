package enforce

import (
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A ConfigMapID names a ConfigMap as one of a kind. One that is relabelled may briefly be of two.
type ConfigMapID struct {
	Kind configmap.Kind
	Name string
}

// A Version is a table that was put in force.
type Version struct {
	Table *access.Table
	At    time.Time
	// Synced is false while the table admits nobody, because an input has not been listed yet.
	Synced bool
	// Edited are the ConfigMaps that led to it from the Version before. A nil document stands for one that was removed.
	Edited map[ConfigMapID]*configmap.Document
}

// An Observer is told of each Version, in order. Neither method may block.
type Observer interface {
	// Committed is called with the State locked, so it must only keep the Version for later.
	Committed(Version)
	// Enforced is called once the connections that lost access by a Version are closed.
	Enforced()
}

// Observe adds an Observer, and tells it of the table in force.
func (s *State) Observe(o Observer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observers = append(s.observers, o)
	now := s.current.Load()
	o.Committed(Version{Table: now.table, At: time.Now(), Synced: now.synced})
}

// committed tells the observers of the table in force. The caller holds s.mu, and must call enforced when it has closed the connections.
func (s *State) committed(at time.Time, updates []*Update) (enforced func()) {
	observers, now := s.observers, s.current.Load()
	for _, o := range observers {
		version := Version{Table: now.table, At: at, Synced: now.synced, Edited: map[ConfigMapID]*configmap.Document{}}
		for _, u := range updates {
			for name, doc := range u.Documents {
				version.Edited[ConfigMapID{u.feed.status.Kind, name}] = doc
			}
		}
		o.Committed(version)
	}
	return func() {
		for _, o := range observers {
			o.Enforced()
		}
	}
}
