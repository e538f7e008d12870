package broker

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/metrics"
)

// The resolver asks for IPv4 and IPv6 addresses at the same time.
const descriptorsPerLookup = 2

var errLookupTimeout = errors.New("no answer from DNS")

// lookups runs one lookup for all callers that ask for a name at the same time. Nothing is cached.
// A lookup counts against the user who started it until it ends, even if nobody waits for it any more.
type lookups struct {
	broker *Broker
	ctx    context.Context // ends when the Broker is closed
	cancel context.CancelFunc

	mu      sync.Mutex
	running map[string]*lookup
}

type lookup struct {
	done chan struct{} // closed once the fields below are set
	ips  []netip.Addr
	err  error
}

// lookUp returns a slice that is shared with other callers and must not be modified.
func (s *lookups) lookUp(ctx context.Context, user *account, name string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, stream.DialTimeout, errLookupTimeout)
	defer cancel()
	s.mu.Lock()
	l := s.running[name]
	s.mu.Unlock()
	if l == nil {
		release, err := s.reserve(ctx, user)
		if err != nil {
			return nil, err
		}
		l = s.start(name, release)
	}
	select {
	case <-l.done:
		return l.ips, l.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// reserve waits at the user's limit instead of refusing, because a browser asks for many names at once.
func (s *lookups) reserve(ctx context.Context, user *account) (release func(), err error) {
	if !user.lookups.TryAcquire(1) {
		metrics.Limited.WithLabelValues("lookups").Inc()
		if user.lookups.Acquire(ctx, 1) != nil {
			return nil, fmt.Errorf("%s is at the limit of concurrent lookups, which is %d (--max-lookups-per-user)",
				user.user, s.broker.conf.Limits.Lookups)
		}
	}
	if err := user.descriptors.Take(descriptorsPerLookup); err != nil {
		user.lookups.Release(1)
		return nil, err
	}
	s.broker.accounts.retain(user)
	return func() {
		user.descriptors.Release(descriptorsPerLookup)
		user.lookups.Release(1)
		s.broker.accounts.release(user)
	}, nil
}

func (s *lookups) start(name string, release func()) *lookup {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.running[name]; l != nil { // another caller started it while this one waited in reserve
		release()
		return l
	}
	l := &lookup{done: make(chan struct{})}
	s.running[name] = l
	s.broker.wg.Go(func() {
		defer release()
		ctx, cancel := context.WithTimeout(s.ctx, stream.DialTimeout)
		defer cancel()
		l.ips, l.err = s.broker.conf.Resolver.LookupNetIP(ctx, "ip", name)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.running, name)
		close(l.done)
	})
	return l
}
