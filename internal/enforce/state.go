// Package enforce holds the access table in force and everything that it has
// admitted, and cuts whatever an edit or the clock no longer allows. It imports
// neither Kubernetes nor the SSH server.
//
// Readers take no lock: each works on an immutable snapshot, so no client can delay an edit.
package enforce

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A State is safe for use from any goroutine.
type State struct {
	// SocketDir is the folder that unix sockets must lie under. It never changes.
	SocketDir string
	// MaxStaleness, if set, is how long the source may be away before nothing new is
	// admitted. It never changes.
	MaxStaleness time.Duration
	// Limits are those that ConfigMaps are read within. They never change.
	Limits configmap.Limits

	// What the gateway, discovery and the replica's Leases learn from each other.
	Serving        Value[report.Serving]
	ImportFailures Value[[]configmap.Problem]
	Team           Value[Team]

	current atomic.Pointer[snapshot] // replaced under mu

	mu       sync.Mutex // guards the fields below, and those of every Feed
	feeds    map[configmap.Kind]*Feed
	fedTwice error
	synced   chan struct{} // closed while every feed has had its first list
	breaks   uint64        // how often a feed that decides access has broken
	watchers []func()

	admissions admissions
	clock      clockRechecks
	overviews  singleflight.Group
}

// A snapshot is all that a decision reads. It never changes.
type snapshot struct {
	table  *access.Table
	synced bool
	hold   hold
	// outOfTouchSince is when the oldest of the current breaks began, or zero.
	outOfTouchSince time.Time
}

// New returns a State that admits nobody.
func New(socketDir string) *State {
	s := &State{SocketDir: socketDir, feeds: map[configmap.Kind]*Feed{}, synced: make(chan struct{})}
	s.current.Store(&snapshot{table: access.NewTable()})
	return s
}

// Decide answers a question without admitting anything.
func (s *State) Decide(req access.Request) access.Verdict { return s.decideNew(s.current.Load(), req) }

// decideNew judges a request that has not been admitted yet.
func (s *State) decideNew(now *snapshot, req access.Request) access.Verdict {
	verdict := now.hold.narrow(now.decide(req), req)
	if err := s.tooStale(now); err != nil && (verdict.Allowed || verdict.Unresolved) {
		return access.Verdict{Reason: err.Error(), KnownKey: true}
	}
	return verdict
}

// decide judges by the table alone, as is right for what is open already.
func (now *snapshot) decide(req access.Request) access.Verdict {
	if !now.synced {
		return access.Verdict{Reason: "the gateway has not read its ConfigMaps yet"}
	}
	return now.table.Decide(req, time.Now())
}

// Overview lists what a login may do now. The result must not be changed: equal logins that
// ask at the same time share it, so that many sessions of one client cost as much as one.
func (s *State) Overview(login access.Login) access.Overview {
	now := s.current.Load()
	shared, _, _ := s.overviews.Do(fmt.Sprintf("%p %v", now, login), func() (any, error) {
		return now.hold.narrowOverview(now.table.Overview(login, time.Now()), login), nil
	})
	return shared.(access.Overview)
}

// TooStale says why nothing new is admitted, if MaxStaleness is the reason.
func (s *State) TooStale() error { return s.tooStale(s.current.Load()) }

func (s *State) tooStale(now *snapshot) error {
	if s.MaxStaleness == 0 || now.outOfTouchSince.IsZero() || time.Since(now.outOfTouchSince) <= s.MaxStaleness {
		return nil
	}
	return fmt.Errorf("the gateway has been out of touch with its API server for more than %s, and admits nothing new (--max-staleness)",
		s.MaxStaleness)
}

// Surroundings returns what decisions know about the gateway.
func (s *State) Surroundings() access.Surroundings { return *s.current.Load().table.Surroundings }

// SetSurroundings lets edit change what decisions know about the gateway, and returns once the
// connections that lost access are closed. cause goes on record with each of them.
func (s *State) SetSurroundings(cause string, edit func(*access.Surroundings)) {
	s.mu.Lock()
	was := s.current.Load()
	next := *was
	next.table = was.table.Clone()
	edit(next.table.Surroundings)
	changed := !was.table.Equal(*next.table.Surroundings)
	if changed {
		s.current.Store(&next)
	}
	s.mu.Unlock()
	if changed {
		s.admissions.recheck(causes{access.AnyUser: {cause}})
	}
}

// OnChange has notify called whenever Status may have changed. It must not block.
func (s *State) OnChange(notify func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers = append(s.watchers, notify)
}

func (s *State) notify() {
	s.mu.Lock()
	watchers := s.watchers
	s.mu.Unlock()
	for _, notify := range watchers {
		notify()
	}
}

// A Handle is a State whose fields a public type defined over it does not expose.
type Handle struct{ state *State }

// Handle returns one for s.
func (s *State) Handle() *Handle { return &Handle{s} }

// State returns what h was made for.
func (h *Handle) State() *State { return h.state }
