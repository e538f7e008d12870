package approval

import (
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
)

// An outcome is a request that has closed. Its record is deleted, so a replica remembers what it saw.
type outcome struct {
	*access.Closed
	request *access.ApprovalRequest
	at      time.Time
}

func (o outcome) view() View { return newView(o.request, access.Standing{}, o.Closed) }

// outcomes holds the latest ones.
type outcomes struct {
	mu    sync.Mutex
	byID  map[string]outcome
	order []string // oldest first
}

// add keeps the first outcome of a request.
func (o *outcomes) add(r *access.ApprovalRequest, closed *access.Closed) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, known := o.byID[r.ID]; known {
		return
	}
	o.byID[r.ID], o.order = outcome{closed, r, time.Now()}, append(o.order, r.ID)
	if len(o.order) > remembered {
		delete(o.byID, o.order[0])
		o.order = o.order[1:]
	}
}

// forget is for a request that is there again, as after the gateway had lost the right to read its records.
func (o *outcomes) forget(id string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byID[id].Closed != nil && o.byID[id].State == access.Ended {
		delete(o.byID, id)
	}
}

func (o *outcomes) of(id string) (outcome, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	found, known := o.byID[id]
	return found, known
}

// viewsOf returns a user's requests that closed within the last hour.
func (o *outcomes) viewsOf(user string) (views []View) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, known := range o.byID {
		if known.request.Requester.User == user && time.Since(known.at) < time.Hour {
			views = append(views, known.view())
		}
	}
	return views
}
