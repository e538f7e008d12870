package gateway

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/mux"
	"github.com/postern-dev/postern/internal/stream"
)

// Limits are explained at controllers.Limits, which converts to them.
type Limits struct {
	HandshakeTimeout                            time.Duration
	Unauthenticated, Logins, Streams, Listeners int
	Memory                                      int64
}

// DefaultLimits are sized for the memory limit of the manifests: see docs/limits.md.
// A minute is long enough to confirm a host key and touch a security key. A thousand
// linked peers may all log in at once, as they do after a restart.
var DefaultLimits = Limits{HandshakeTimeout: time.Minute, Unauthenticated: 1024, Logins: 256, Streams: 12_000, Listeners: 4096}

func (l Limits) orDefaults() Limits {
	d := DefaultLimits
	return Limits{
		cmp.Or(l.HandshakeTimeout, d.HandshakeTimeout), cmp.Or(l.Unauthenticated, d.Unauthenticated),
		cmp.Or(l.Logins, d.Logins), cmp.Or(l.Streams, d.Streams), cmp.Or(l.Listeners, d.Listeners),
		cmp.Or(l.Memory, debug.SetMemoryLimit(-1)/4*3),
	}
}

// A series must exist for its first rise to show.
func init() {
	for _, limit := range []string{"unauthenticated", "logins", "streams", "listeners", "memory"} {
		metrics.Limited.WithLabelValues(limit)
	}
}

// A quota counts one kind of thing that a user has open.
type quota struct {
	user, things string
	most         int
	used         atomic.Int64
}

// take must be followed by give, unless it fails.
func (q *quota) take() error {
	if q.used.Add(1) <= int64(q.most) {
		return nil
	}
	q.give()
	metrics.Limited.WithLabelValues(q.things).Inc()
	return fmt.Errorf("%s is at the limit of open %s, which is %d (--max-%[2]s-per-user)", q.user, q.things, q.most)
}

func (q *quota) give() { q.used.Add(-1) }

// An account is what one user has open. It lasts while they have a login.
type account struct {
	logins, streams, listeners quota
	stalled                    *stream.Budget
	waiting                    atomic.Int64 // bytes that have arrived and have not been passed on

	welcome context.Context // ends when the user is put out
	putOut  context.CancelCauseFunc
}

type accounts struct {
	mu     sync.Mutex
	byUser map[string]*account
}

// logIn must be followed by logOut, unless it fails.
func (a *accounts) logIn(user string, conf *Config) (*account, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byUser == nil {
		a.byUser = map[string]*account{}
	}
	if a.byUser[user] == nil {
		welcome, putOut := context.WithCancelCause(context.Background())
		a.byUser[user] = &account{
			welcome: welcome, putOut: putOut,
			logins:    quota{user: user, things: "logins", most: conf.Limits.Logins},
			streams:   quota{user: user, things: "streams", most: conf.Limits.Streams},
			listeners: quota{user: user, things: "listeners", most: conf.Limits.Listeners},
			stalled:   stream.NewBudget(cmp.Or(conf.Links.LinkBuffer, mux.DefaultBudget)),
		}
	}
	if a.byUser[user].welcome.Err() != nil {
		return nil, errHeaviest
	}
	if err := a.byUser[user].logins.take(); err != nil {
		return nil, err
	}
	return a.byUser[user], nil
}

func (a *accounts) logOut(of *account) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if of.logins.give(); of.logins.used.Load() == 0 {
		delete(a.byUser, of.logins.user)
	}
}
