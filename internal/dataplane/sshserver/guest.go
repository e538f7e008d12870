package sshserver

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// A guest is a client that has logged in as me with a key that is not signed in. Anyone can be one, so a guest gets only the portal, stays
// under the limit on bytes before a login, and counts against a pool that users do not share.
const (
	maxGuests       = 256
	guestLifetime   = 10 * time.Minute
	maxGuestStreams = 16
	// maxGuestRequests bounds a guest's commands and pages over the whole connection.
	maxGuestRequests = 200
)

var errGuestExpired = fmt.Errorf("nobody signed in within %s", guestLifetime)

// A guest is the state of a login before it has signed in.
type guest struct {
	who       broker.Principal
	leavePool func()
	streams   *semaphore.Weighted
	requests  atomic.Int32
	promoted  chan struct{} // closed when the login has become a user's
}

// user returns the admitted login, or nil while the client is a guest. A guest becomes a user as soon as its key is signed in, by
// whichever connection. The error is why a signed-in key was not admitted.
func (l *login) user() (*broker.Login, error) {
	if admitted := l.admitted.Load(); admitted != nil {
		return admitted, nil
	}
	l.promoting.Lock()
	defer l.promoting.Unlock()
	who, signedIn := l.conf.Broker.SignedInAs(l.guest.who)
	if admitted := l.admitted.Load(); admitted != nil || !signedIn || l.ctx.Err() != nil {
		return admitted, nil
	}
	admitted, err := l.conf.Broker.LogIn(l.ctx, who)
	if err != nil {
		return nil, err
	}
	l.adopt(admitted)
	l.guest.leavePool()
	close(l.guest.promoted)
	return admitted, nil
}

// adopt makes the connection that of an admitted login, and ends it when that ends.
func (l *login) adopt(admitted *broker.Login) {
	l.transport.Trust(admitted.Buffered)
	l.admitted.Store(admitted)
	context.AfterFunc(admitted.Context(), func() { l.end(context.Cause(admitted.Context())) })
}

func (l *login) endIfStillGuest() {
	select {
	case <-time.After(guestLifetime):
		if admitted, _ := l.user(); admitted == nil {
			l.end(errGuestExpired)
		}
	case <-l.guest.promoted:
	case <-l.ctx.Done():
	}
}

// reserveStream counts a stream against the user's limit, or against the guest's.
func (l *login) reserveStream() (release func(), refusal *stream.Refusal) {
	if admitted, _ := l.user(); admitted != nil {
		return admitted.ReserveStream()
	}
	if l.guest.requests.Add(1) > maxGuestRequests {
		l.end(fmt.Errorf("a guest may make %d requests", maxGuestRequests))
	}
	if !l.guest.streams.TryAcquire(1) {
		return nil, &stream.Refusal{Code: stream.OverLimit, Reason: fmt.Sprintf("a guest may have %d streams", maxGuestStreams)}
	}
	return func() { l.guest.streams.Release(1) }, nil
}
