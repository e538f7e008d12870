package enforce

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
)

// A Cut is the reason why an admitted login, listener or stream lost access.
type Cut struct {
	Reason string // the new verdict's
	Change string // the ConfigMaps or the Service whose edit led to it, or CauseExpiry
	// Author and Comment are set only by Disconnection. They are for the audit log, not for the client.
	Author, Comment string
}

func (c Cut) Error() string {
	if c.Author != "" {
		return c.Reason
	}
	return "revoked: " + c.Reason
}

// Disconnection returns the Cut of something that still has access, and that an administrator closes. author must not be empty.
func Disconnection(author, comment string) Cut {
	return Cut{Reason: "disconnected by an administrator", Change: "disconnect", Author: author, Comment: comment}
}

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
	// ended is set under mu, once the cut has returned.
	ended atomic.Bool

	mu        sync.Mutex // guards the fields below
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

// Confirm reports whether the admission still has access. If a committed change affects it and has not reached it yet, it is decided
// again now, and may be cut. A stream asks before each write, so that its bytes stop at the commit and not when its turn comes.
func (a *Admission) Confirm() bool {
	for _, c := range a.state.current.Load().unenforced {
		if a.ended.Load() || a.decidedOn.Load() >= c.table.Generation() {
			continue
		}
		if cause, affected := c.causeFor(&a.request); affected {
			a.recheck(cause)
		}
	}
	return !a.ended.Load()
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
		a.ended.Store(true)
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
	if !a.ended.Load() && on.table.Generation() >= a.decidedOn.Load() {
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
