// Package soak runs two replicas and a linked peer under traffic, edits and faults, all on loopback.
package soak

import (
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

var (
	seed     = flag.Uint64("seed", 1, "decides the order, targets and lengths of faults, and what streams carry")
	duration = flag.Duration("duration", 0, "begin further rounds of faults for this long; there is always one")
)

// recoveryPatience allows for a silent connection to be noticed and for the back-off after it.
const recoveryPatience = 3 * time.Minute

func TestMain(m *testing.M) { testbed.Main(m) }

func TestGuaranteesHoldUnderFaultsAndNothingLeaks(t *testing.T) {
	t.Logf("seed %d", *seed)
	s := startSite(t)
	base := s.measureBase()

	ctx, cancel := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	stop := func() { cancel(); workers.Wait() }
	defer stop()
	for i, route := range s.routes() {
		workers.Go(func() { route.carryShortStreams(ctx, t, newRandom(1+i)) })
		workers.Go(func() { route.carryEndlessStreams(ctx, t) })
	}
	workers.Go(func() { s.editor.run(ctx) })

	random, began := newRandom(0), time.Now()
	for round := 0; round == 0 || time.Since(began) < *duration; round++ {
		plan := slices.Clone(faults)
		random.Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })
		// A kill would hide leaks, so it comes first in a round, and never in the second half of the run.
		if round == 0 || time.Since(began) < *duration/2 {
			plan = slices.Insert(plan, 0, killReplica)
		}
		for _, fault := range plan {
			s.waitHealthy()
			t.Logf("%4.0fs: %s", time.Since(began).Seconds(), fault.name)
			fault.inflict(s, chance{
				replica: s.replicas[random.IntN(len(s.replicas))],
				length:  time.Second + time.Duration(random.Int64N(int64(time.Second))),
				long:    random.IntN(2) == 0 && round > 0,
			})
		}
	}
	s.waitHealthy()
	stop()

	for _, route := range s.routes() {
		t.Logf("%s: %d streams complete, %d broken", route.name, route.complete.Load(), route.broken.Load())
	}
	for _, r := range s.replicas {
		t.Logf("%s: %d revocations, %d refusals", r.pod, r.revocations.Load(), r.refusals.Load())
	}
	if accepted := s.forbidden.Accepted(); accepted > 0 {
		t.Errorf("a target that was never granted got %d connections", accepted)
	}
	s.waitBackAt(base)
}

func newRandom(stream int) *rand.Rand { return rand.New(rand.NewPCG(*seed, uint64(stream))) }
