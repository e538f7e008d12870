package enforce

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
)

// A Cut is the reason why an admitted login, listener or stream lost access.
type Cut struct {
	Reason string // the new verdict's
	Change string // the ConfigMaps whose edit led to it, or CauseExpiry
}

func (c Cut) Error() string { return "revoked: " + c.Reason }

// CauseExpiry is the Change of a Cut that is due to the passing of time.
const CauseExpiry = "expiry"

// maxTimer bounds each timer, because timers do not follow jumps of the wall clock, as when a laptop wakes.
const maxTimer = 10 * time.Second

// An Admission is a login, a listener or a stream that lasts for as long as
// the request that admitted it would be allowed again.
type Admission struct {
	state   *State
	request access.Request
	cut     func(Cut)
	ending  sync.Once // the cut or the release, whichever comes first

	// decidedOn is the table of the last decision, so that changes that overlap share one.
	decidedOn atomic.Uint64

	mu        sync.Mutex // guards the fields below
	ended     bool
	timer     *time.Timer
	condition string // its key in State.clock, or ""
}

// Admit decides and registers a request, so that no edit can fall in between. If
// the request is refused there is no Admission. Otherwise cut is called at most
// once, and never after Release returns. It must close the admitted thing
// without blocking: a change counts as enforced when cut returns.
func (s *State) Admit(req access.Request, cut func(Cut)) (*Admission, access.Verdict) {
	seen := s.current.Load()
	verdict := s.decideNew(seen, req)
	if !verdict.Allowed() {
		return nil, verdict
	}
	a := &Admission{state: s, request: req, cut: cut}
	s.admissions.add(a)
	// A change from before the registration may not have found it.
	if now := s.current.Load(); now != seen {
		seen = now
		if again := s.decideNew(now, req); !again.Allowed() && a.end(nil) {
			return nil, again
		} else if again.Allowed() {
			verdict = again
		}
	}
	a.schedule(seen, verdict)
	return a, verdict
}

// Release forgets an admission that ended by itself.
func (a *Admission) Release() { a.end(nil) }

// end reports whether this call ended the admission. It returns only when it has ended.
func (a *Admission) end(cut *Cut) (first bool) {
	a.ending.Do(func() {
		first = true
		// Cut first: once it is unregistered, a concurrent change no longer waits for it.
		if cut != nil {
			a.cut(*cut)
		}
		a.mu.Lock()
		a.ended = true
		a.setTimers(access.Verdict{})
		a.mu.Unlock()
		a.state.admissions.remove(a)
	})
	return first
}

func (a *Admission) recheck(cause string) {
	now := a.state.current.Load()
	if verdict := now.decide(a.request); verdict.Allowed() {
		a.schedule(now, verdict)
	} else {
		a.end(&Cut{Reason: verdict.Reason, Change: cause})
	}
}

// schedule plans the next recheck by the clock, unless it has been decided on a later table meanwhile.
func (a *Admission) schedule(on *snapshot, verdict access.Verdict) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.ended && on.table.Generation() >= a.decidedOn.Load() {
		a.decidedOn.Store(on.table.Generation())
		a.setTimers(verdict)
	}
}

// setTimers replaces the admission's timers. The caller holds a.mu.
func (a *Admission) setTimers(verdict access.Verdict) {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
	if until := verdict.Again(); !until.IsZero() {
		a.timer = time.AfterFunc(min(time.Until(until), maxTimer), func() { a.recheck(CauseExpiry) })
	}
	condition := ""
	if verdict.ReadsClock {
		condition = verdict.Condition
	}
	if condition != a.condition {
		a.state.clock.move(a, a.condition, condition)
		a.condition = condition
	}
}

// admissions are all that are open, by user.
type admissions struct {
	mu     sync.Mutex
	byUser map[string]map[*Admission]struct{}
}

func (r *admissions) add(a *Admission) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byUser == nil {
		r.byUser = map[string]map[*Admission]struct{}{}
	}
	if r.byUser[a.request.User] == nil {
		r.byUser[a.request.User] = map[*Admission]struct{}{}
	}
	r.byUser[a.request.User][a] = struct{}{}
}

func (r *admissions) remove(a *Admission) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byUser[a.request.User], a)
	if len(r.byUser[a.request.User]) == 0 {
		delete(r.byUser, a.request.User)
	}
}

// recheck decides the admissions of the touched users again. Users with the fewest
// come first, so that they never wait for a user with thousands of streams.
func (r *admissions) recheck(touched causes) {
	open := r.of(touched)
	slices.SortFunc(open, func(a, b []*Admission) int { return cmp.Compare(len(a), len(b)) })
	for _, ofUser := range open {
		cause := touched.of(ofUser[0].request.User)
		for _, a := range ofUser {
			if a.decidedOn.Load() != a.state.current.Load().table.Generation() {
				a.recheck(cause)
			}
		}
	}
}

// of returns the admissions of each touched user who has any.
func (r *admissions) of(touched causes) (open [][]*Admission) {
	r.mu.Lock()
	defer r.mu.Unlock()
	users := maps.Keys(touched)
	if _, everyone := touched[access.AnyUser]; everyone {
		users = maps.Keys(r.byUser)
	}
	for user := range users {
		if ofUser := r.byUser[user]; ofUser != nil {
			open = append(open, slices.Collect(maps.Keys(ofUser)))
		}
	}
	return open
}
