// Package ratelimit limits a rate for each user or source. It imports nothing of postern.
package ratelimit

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"
)

// remembered is for how many keys a rate is limited.
const remembered = 4096

// PerKey has a Limiter for each of the keys that were used last. It is safe for use from any goroutine.
type PerKey[K comparable] struct {
	every time.Duration
	burst int

	mu    sync.Mutex
	byKey *lru.Cache
}

// A Limiter is that of one key.
type Limiter struct {
	*rate.Limiter
	Running atomic.Int32 // for a caller that takes a token only afterwards
}

// New returns a PerKey that allows each key a burst at once, and then one event in every interval.
func New[K comparable](every time.Duration, burst int) *PerKey[K] {
	return &PerKey[K]{every: every, burst: burst, byKey: lru.New(remembered)}
}

// Of returns the Limiter of a key.
func (p *PerKey[K]) Of(key K) *Limiter {
	p.mu.Lock()
	defer p.mu.Unlock()
	cached, _ := p.byKey.Get(key)
	found, exists := cached.(*Limiter)
	if !exists {
		found = &Limiter{Limiter: rate.NewLimiter(rate.Every(p.every), p.burst)}
		p.byKey.Add(key, found)
	}
	return found
}
