package broker

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/postern-dev/postern/internal/dataplane/quota"
	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// An account is what one user has open, over all their logins.
type account struct {
	user                       string
	logins, streams, listeners *quota.Quota
	descriptors                *quota.Share
	lookups                    *semaphore.Weighted
	listing                    *semaphore.Weighted
	streamGroup                *stream.Group
	buffered                   atomic.Int64 // an estimate of the bytes that are buffered for the user

	alive context.Context // ends when the user is disconnected for using too much memory
	evict context.CancelCauseFunc

	references int // guarded by accounts.mu
}

// accounts keeps an account for as long as anything refers to it, so that logging in again resets no limit.
type accounts struct {
	conf *Config

	mu     sync.Mutex
	byUser map[string]*account
}

// acquire must be followed by release.
func (a *accounts) acquire(user string) *account {
	a.mu.Lock()
	defer a.mu.Unlock()
	found := a.byUser[user]
	if found == nil {
		limits := a.conf.Limits
		found = &account{
			user:        user,
			logins:      quota.New(user, quota.Logins, limits.Logins),
			streams:     quota.New(user, quota.Streams, limits.Streams),
			listeners:   quota.New(user, quota.Listeners, limits.Listeners),
			descriptors: a.conf.Descriptors.Share(user),
			lookups:     semaphore.NewWeighted(int64(limits.Lookups)),
			listing:     semaphore.NewWeighted(1),
			streamGroup: stream.NewGroup(stream.Budget{Owner: "user", Bytes: a.conf.StallBuffer}),
		}
		found.alive, found.evict = context.WithCancelCause(context.Background())
		a.byUser[user] = found
	}
	found.references++
	return found
}

// retain adds a reference to an account that the caller has acquired.
func (a *accounts) retain(account *account) {
	a.mu.Lock()
	defer a.mu.Unlock()
	account.references++
}

func (a *accounts) release(account *account) {
	a.mu.Lock()
	defer a.mu.Unlock()
	account.references--
	if account.references == 0 && a.byUser[account.user] == account {
		delete(a.byUser, account.user)
	}
}
