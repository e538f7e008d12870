package signin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"

	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/policy/record"
)

// maxRecordsPerIssuer bounds the records of all users of one issuer, so that it cannot use up the room of another.
const maxRecordsPerIssuer = 20_000

// limiters has a rate limiter for each of the keys that were used last.
type limiters[K comparable] struct {
	mu    sync.Mutex
	byKey *lru.Cache
}

type limiter struct {
	*rate.Limiter
	running atomic.Int32 // for a caller that takes a token only afterwards
}

func (l *limiters[K]) of(key K, every time.Duration, burst int) *limiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byKey == nil {
		l.byKey = lru.New(remembered)
	}
	cached, _ := l.byKey.Get(key)
	found, exists := cached.(*limiter)
	if !exists {
		found = &limiter{Limiter: rate.NewLimiter(rate.Every(every), burst)}
		l.byKey.Add(key, found)
	}
	return found
}

// checkRoom refuses a further record past the limits. Concurrent sign-ins may exceed them slightly.
func (s *Service) checkRoom(name string, next *record.Record) error {
	if s.records.Get(name) != nil {
		return nil
	}
	issuerName, user := next.Owner()
	ofIssuer, ofUser := 0, 0
	for _, held := range s.records.All() {
		if held.Record == nil {
			continue
		}
		itsIssuer, itsUser := held.Record.Owner()
		if itsIssuer == issuerName {
			ofIssuer++
		}
		// A job needs a mark and a sign-in, so each type has its own count.
		if strings.EqualFold(itsUser, user) && (held.Record.Mark == nil) == (next.Mark == nil) {
			ofUser++
		}
	}
	switch {
	case ofUser >= s.conf.MaxPerUser:
		metrics.Limited.WithLabelValues("sign_ins").Inc()
		return fmt.Errorf("%s is at the limit of sign-ins, which is %d (log out with another key, or see --max-sign-ins-per-user)",
			user, s.conf.MaxPerUser)
	case ofIssuer >= maxRecordsPerIssuer:
		metrics.Limited.WithLabelValues("sign_ins").Inc()
		return fmt.Errorf("the issuer %s is at the limit of records, which is %d", issuerName, maxRecordsPerIssuer)
	}
	return nil
}

var errBusy = errors.New("too many sign-ins are in progress (try again in a minute)")

// awaitTurn keeps the writes that clients cause within a rate. One user gets only a part of it.
func (s *Service) awaitTurn(ctx context.Context, user string) error {
	const perUser, burst = 20, 100
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if s.writesByUser.of(strings.ToLower(user), time.Second/perUser, burst).Wait(ctx) != nil || s.writes.Wait(ctx) != nil {
		return errBusy
	}
	return nil
}
