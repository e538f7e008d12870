package clusters

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

const (
	trafficInterval = 40 * time.Millisecond
	trafficLimit    = 3 * time.Minute
	// trafficRound connections on a route take longer than kube-proxy may lag behind a slice.
	trafficRound = 50
)

// route is a client and what it dials.
type route struct {
	from *host
	to   string
}

// traffic is a steady flow of new connections, each of which must echo.
type traffic struct {
	t *testing.T

	mu       sync.Mutex
	underway map[int]struct{} // by serial number
	started  int              // on each route
	failures []string
}

func startTraffic(t *testing.T, routes ...route) *traffic {
	tr := &traffic{t: t, underway: map[int]struct{}{}}
	ctx, cancel := context.WithTimeout(t.Context(), trafficLimit)
	var workers sync.WaitGroup
	workers.Go(func() {
		ticker := time.NewTicker(trafficInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				// A connection that hangs must not keep the next from being tried.
				workers.Go(func() { tr.connect(routes) })
			}
		}
	})
	t.Cleanup(func() {
		cancel()
		workers.Wait()
	})
	return tr
}

func (tr *traffic) connect(routes []route) {
	tr.mu.Lock()
	serial := tr.started
	tr.started++
	tr.underway[serial] = struct{}{}
	tr.mu.Unlock()

	var failures []string
	for _, r := range routes {
		began := time.Now()
		if err := r.from.echo(r.to); err != nil {
			failures = append(failures, fmt.Sprintf("%s %s to %s: %v", began.Format("15:04:05.000"), r.from.ip, r.to, err))
		}
	}

	tr.mu.Lock()
	defer tr.mu.Unlock()
	delete(tr.underway, serial)
	tr.failures = append(tr.failures, failures...)
}

// assertNoneFailed lets a further round of connections finish, and all that began before it.
func (tr *traffic) assertNoneFailed(when string) {
	tr.t.Helper()
	tr.mu.Lock()
	goal := tr.started + trafficRound
	tr.mu.Unlock()
	testbed.Within(tr.t, 2*testbed.Patience, "the connections have finished", func() bool { return tr.finished(goal) })

	tr.mu.Lock()
	defer tr.mu.Unlock()
	if count := len(tr.failures); count > 0 {
		tr.t.Fatalf("%d connections failed %s, the first of them:\n%s", count, when, strings.Join(tr.failures[:min(count, 10)], "\n"))
	}
	tr.t.Logf("%s: none of %d connections on each route has failed", when, goal)
}

// finished reports whether the first count connections on each route are over.
func (tr *traffic) finished(count int) bool {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for serial := range tr.underway {
		if serial < count {
			return false
		}
	}
	return tr.started >= count
}
