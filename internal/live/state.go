// Package live holds the access table in force and everything that it has
// admitted, and cuts whatever an edit or the clock no longer allows. It imports
// neither Kubernetes nor the gateway: it is where the two meet.
package live

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/condition"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/report"
)

// A State is safe for use from any goroutine.
type State struct {
	// SocketDir is the folder that unix sockets must lie under. It never changes.
	SocketDir string
	// MaxStaleness, if set, is how long the source may be away before nothing new is
	// admitted. It never changes.
	MaxStaleness time.Duration
	// Limits are those that ConfigMaps are read within. They never change.
	Limits config.Limits

	// What the gateway, discovery and the replica's Leases learn from each other.
	Serving        Value[report.Serving]
	ImportFailures Value[[]config.Problem]
	Team           Value[Team]

	mu       sync.RWMutex // guards the fields below, and those of every Feed
	table    *access.Table
	feeds    map[config.Kind]*Feed
	fedTwice error
	// synced is closed while every feed that bears on access has had its first list.
	synced   chan struct{}
	isSynced bool
	hold     hold
	watchers []func()

	together  sync.Mutex // taken first; held throughout Together
	gathering bool
	gathered  []func(causes)

	admissions admissions
}

// A Team is what a replica knows of all replicas. The zero Team is a gateway that
// takes part in no election, and so writes for itself.
type Team struct {
	// Follower is set while another replica may be the one to write.
	Follower bool
	// ByReports means that an address serves only the ports that Members say.
	ByReports bool
	Members   []Member
}

// A Member is a replica whose report is fresh.
type Member struct {
	IPs                 []netip.Addr
	Ports, LeavingPorts report.Ports
}

// New returns a State that admits nobody.
func New(socketDir string) *State {
	return &State{
		SocketDir:  socketDir,
		table:      access.NewTable(),
		feeds:      map[config.Kind]*Feed{},
		synced:     make(chan struct{}),
		admissions: admissions{byUser: map[string]map[*Admission]struct{}{}},
	}
}

// Decide answers a question without admitting anything.
func (s *State) Decide(req access.Request) access.Verdict {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.decideNew(req)
}

func (s *State) decideNew(req access.Request) access.Verdict {
	verdict := s.decide(s.table, req)
	if s.hold.narrowed != nil && (verdict.Allowed || verdict.Unresolved) {
		verdict = common(verdict, s.decide(s.hold.narrowed, req))
	}
	if err := s.tooStale(); err != nil && (verdict.Allowed || verdict.Unresolved) {
		return access.Verdict{Reason: err.Error(), KnownKey: true}
	}
	return verdict
}

// stillAllowed is Decide for what was admitted before.
func (s *State) stillAllowed(req access.Request) access.Verdict {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.decide(s.table, req)
}

func (s *State) decide(table *access.Table, req access.Request) access.Verdict {
	if !s.isSynced {
		return access.Verdict{Reason: "the gateway has not read its ConfigMaps yet"}
	}
	return table.Decide(req, time.Now())
}

// Overview lists what a login may do now.
func (s *State) Overview(login access.Login) access.Overview {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return cmp.Or(s.hold.narrowed, s.table).Overview(login, time.Now())
}

// SetAllows applies edits, by ConfigMap, as one change. nil removes. Like every
// setter, it returns once the losers are cut.
func (s *State) SetAllows(edits map[string][]*access.Entry) {
	s.changeAccess(func(causes causes) {
		for name, entries := range edits {
			s.table.SetAllows(name, entries, causes.blame(name))
		}
	})
}

// SetAuthorized applies edits, by ConfigMap, as one change. nil removes.
func (s *State) SetAuthorized(edits map[string]*access.Authorized) {
	s.changeAccess(func(causes causes) {
		for name, authorized := range edits {
			s.narrow(name, authorized)
			s.table.SetAuthorized(name, authorized, causes.blame(name))
		}
	})
}

// SetFacts applies edits, by ConfigMap, as one change. nil removes.
func (s *State) SetFacts(edits map[string]*condition.Fact) {
	s.changeAccess(func(causes causes) {
		for name, fact := range edits {
			s.fork()
			s.table.SetFacts(name, fact, causes.blame(name))
		}
	})
}

// Surroundings returns what decisions know about the gateway.
func (s *State) Surroundings() access.Surroundings {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return *s.table.Surroundings
}

// SetSurroundings lets edit change what decisions know about the gateway. cause
// goes on record with any cut that follows.
func (s *State) SetSurroundings(cause string, edit func(*access.Surroundings)) {
	s.change(func(causes causes) {
		was := *s.table.Surroundings
		if edit(s.table.Surroundings); !was.Equal(*s.table.Surroundings) {
			causes.blame(cause)(access.AnyUser)
		}
	})
}

// causes maps each user whom a change touches to the ConfigMaps that did.
type causes map[string][]string

func (c causes) blame(configMap string) access.Touched {
	const most = 8
	return func(user string) {
		if len(c[user]) < most && !slices.Contains(c[user], configMap) {
			c[user] = append(c[user], configMap)
		}
	}
}

// of is the Change of a user's cuts.
func (c causes) of(user string) string {
	names := slices.Concat(c[user], c[access.AnyUser])
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}

// change edits the table, then asks again for all that the edit touched. What
// is admitted after the unlock was decided on the new table; what was admitted
// before it is registered, and so is found.
func (s *State) change(edit func(causes)) {
	touched := causes{}
	s.mu.Lock()
	edit(touched)
	s.mu.Unlock()
	for admission, cause := range s.admissions.touchedBy(touched) {
		admission.recheck(cause)
	}
}

// OnChange has notify called whenever Status may have changed. It must not block.
func (s *State) OnChange(notify func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers = append(s.watchers, notify)
}

func (s *State) notify() {
	s.mu.RLock()
	watchers := s.watchers
	s.mu.RUnlock()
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
