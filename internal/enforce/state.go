// Package enforce holds the access table in force and everything that it has
// admitted, and cuts whatever an edit or the clock no longer allows. It imports
// neither Kubernetes nor the SSH server.
//
// Readers take no lock: each works on an immutable snapshot, so no client can delay an edit.
package enforce

import (
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
)

// A State is safe for use from any goroutine.
type State struct {
	// SocketDir is the folder that unix sockets must lie under. It never changes.
	SocketDir string
	// MaxStaleness, if set, is how long the source may be unreachable before nothing new is
	// admitted. It never changes.
	MaxStaleness time.Duration
	// Limits are those that ConfigMaps are read within. They never change.
	Limits configmap.Limits

	current atomic.Pointer[snapshot] // replaced under mu

	mu            sync.Mutex // guards the fields below, and those of every Feed
	feeds         map[configmap.Kind]*Feed
	duplicateFeed error
	synced        chan struct{} // closed while every feed has had its first list
	breaks        uint64        // how often a feed that decides access has broken
	loops         []latest.Loop
	observers     []Observer

	admissions admissions
	clock      clockRechecks
}

// A snapshot is all that a decision reads. It never changes.
type snapshot struct {
	table  *access.Table
	synced bool
	hold   hold
	// unenforced are the changes whose connections are still being closed, oldest first.
	unenforced []*change
	// disconnectedSince is when the oldest of the current breaks began, or zero.
	disconnectedSince time.Time
}

// New returns a State that admits nobody.
func New(socketDir string) *State {
	s := &State{SocketDir: socketDir, feeds: map[configmap.Kind]*Feed{}, synced: make(chan struct{})}
	s.admissions.byUser, s.admissions.byAddress = admissionSets[string]{}, admissionSets[netip.Addr]{}
	s.current.Store(&snapshot{table: access.NewTable()})
	return s
}

// Decide answers a question without admitting anything.
func (s *State) Decide(req access.Request) access.Verdict { return s.decideNew(s.current.Load(), req) }

// decideNew judges a request that has not been admitted yet.
func (s *State) decideNew(now *snapshot, req access.Request) access.Verdict {
	verdict := now.hold.narrow(now.table, now.decide(req), req)
	if err := s.tooStale(now); err != nil && !verdict.Refused() {
		return access.Verdict{Reason: err.Error()}
	}
	return verdict
}

// decide uses the table alone, which is the rule for connections that are already open.
func (now *snapshot) decide(req access.Request) access.Verdict {
	if !now.synced {
		return access.Verdict{Outcome: access.UnknownKey, Reason: "the gateway has not read its ConfigMaps yet"}
	}
	return now.table.Decide(req, time.Now())
}

// Overview lists what a login may do now.
func (s *State) Overview(login access.Login) access.Overview {
	now := s.current.Load()
	return now.hold.narrowOverview(now.table, now.table.Overview(login, time.Now()), login)
}

// TooStale says why nothing new is admitted, if MaxStaleness is the reason.
func (s *State) TooStale() error { return s.tooStale(s.current.Load()) }

func (s *State) tooStale(now *snapshot) error {
	if s.MaxStaleness == 0 || now.disconnectedSince.IsZero() || time.Since(now.disconnectedSince) <= s.MaxStaleness {
		return nil
	}
	return fmt.Errorf("the gateway has been out of touch with its API server for more than %s, and admits nothing new (--max-staleness)",
		s.MaxStaleness)
}

// Table returns the table in force. It must not be edited.
func (s *State) Table() *access.Table { return s.current.Load().table }

// Current reports whether every input has been listed and none is known to be behind, so that what the table lacks is really gone.
func (s *State) Current() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current.Load().synced && !s.anyBehind()
}

// SetScope says which names are those of Services. Call it before any controller runs.
func (s *State) SetScope(scope service.Scope) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := *s.current.Load()
	next.table = next.table.Clone()
	next.table.SetScope(scope)
	s.current.Store(&next)
}

// GatewayAddrs returns what decisions know about the gateway.
func (s *State) GatewayAddrs() access.GatewayAddrs { return *s.current.Load().table.GatewayAddrs }

// SetGatewayAddrs lets edit change what decisions know about the gateway. The caller must then call finish, with
// no lock held, to close the connections that lost access. cause goes into the audit record of each.
func (s *State) SetGatewayAddrs(cause string, edit func(*access.GatewayAddrs)) (finish func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := s.current.Load()
	next := *was
	next.table = was.table.Clone()
	edit(next.table.GatewayAddrs)
	if was.table.Equal(*next.table.GatewayAddrs) {
		return func() {}
	}
	change := next.beginChange(causes{access.AnyUser: {cause}}, nil)
	at := time.Now()
	s.current.Store(&next)
	enforced := s.committed(at, nil)
	return func() {
		s.enforce(change)
		enforced()
	}
}

// Wake registers loops to wake whenever Status may have changed.
func (s *State) Wake(loops ...latest.Loop) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.loops = append(s.loops, loops...)
}

func (s *State) notify() {
	s.mu.Lock()
	loops := s.loops
	s.mu.Unlock()
	for _, loop := range loops {
		loop.Kick()
	}
}

// A Handle wraps a State, so that a public type that is defined as a Handle exposes none of its fields.
type Handle struct{ state *State }

// Handle wraps s.
func (s *State) Handle() *Handle { return &Handle{s} }

// State unwraps h.
func (h *Handle) State() *State { return h.state }
