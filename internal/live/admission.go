package live

import (
	"maps"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/access"
)

// A Cut tells why something that was admitted no longer is.
type Cut struct {
	Reason string // the new verdict's
	Change string // the ConfigMaps whose edit led to it, or CauseExpiry
}

func (c Cut) Error() string { return "revoked: " + c.Reason }

// CauseExpiry is the Change of a Cut that the clock made.
const CauseExpiry = "expiry"

// Timers do not see the wall clock jump, as it does when a laptop wakes.
const longestTimer = 10 * time.Second

// An Admission is a login, a listener or a stream that lasts for as long as
// the request that admitted it would be allowed again.
type Admission struct {
	state   *State
	request access.Request
	cut     func(Cut)

	mu    sync.Mutex // taken before state.mu, and held during cut
	ended bool
	timer *time.Timer
}

// Admit decides and registers in one step, so no edit can fall in between. If
// the request is refused there is no Admission. Otherwise cut is called at most
// once, and never after Release returns. It must close the admitted thing
// without blocking: a change counts as enforced when cut returns.
func (s *State) Admit(req access.Request, cut func(Cut)) (*Admission, access.Verdict) {
	a := &Admission{state: s, request: req, cut: cut}
	a.mu.Lock()
	defer a.mu.Unlock()
	s.mu.RLock()
	defer s.mu.RUnlock()
	verdict := s.decideNew(req)
	if !verdict.Allowed {
		return nil, verdict
	}
	s.admissions.add(a)
	a.recheckAt(verdict.Again())
	return a, verdict
}

// Release forgets an admission that ended by itself.
func (a *Admission) Release() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.end()
}

func (a *Admission) end() {
	a.ended = true
	a.recheckAt(time.Time{})
	a.state.admissions.remove(a)
}

func (a *Admission) recheck(cause string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ended {
		return
	}
	verdict := a.state.stillAllowed(a.request)
	if verdict.Allowed {
		a.recheckAt(verdict.Again())
		return
	}
	// Cut first: once unregistered, a concurrent change no longer waits for it.
	a.cut(Cut{Reason: verdict.Reason, Change: cause})
	a.end()
}

func (a *Admission) recheckAt(until time.Time) {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
	if !until.IsZero() {
		a.timer = time.AfterFunc(min(time.Until(until), longestTimer), func() { a.recheck(CauseExpiry) })
	}
}

type admissions struct {
	mu     sync.Mutex // taken last
	byUser map[string]map[*Admission]struct{}
}

func (r *admissions) add(a *Admission) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byUser[a.request.User] == nil {
		r.byUser[a.request.User] = map[*Admission]struct{}{}
	}
	r.byUser[a.request.User][a] = struct{}{}
}

func (r *admissions) remove(a *Admission) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if delete(r.byUser[a.request.User], a); len(r.byUser[a.request.User]) == 0 {
		delete(r.byUser, a.request.User)
	}
}

// touchedBy returns the admissions to ask about again, each with its cause.
func (r *admissions) touchedBy(touched causes) map[*Admission]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	found := map[*Admission]string{}
	users := maps.Keys(touched)
	if _, everyone := touched[access.AnyUser]; everyone {
		users = maps.Keys(r.byUser)
	}
	for user := range users {
		if ofUser := r.byUser[user]; ofUser != nil {
			cause := touched.of(user)
			for a := range ofUser {
				found[a] = cause
			}
		}
	}
	return found
}
