package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/postern-dev/postern/internal/retry"
)

// paceCollector keeps a small heap from being collected hundreds of times a second, as
// the SSH library allocates for each packet. It leaves a large heap, and GOGC, alone.
func paceCollector(ctx context.Context) error {
	const leastHeadroom, smallestHeap = 12 << 20, 4 << 20
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for last := 100; os.Getenv("GOGC") == "" && retry.Sleep(ctx, time.Second); {
		metrics.Read(live)
		if percent := int(max(100, 100*leastHeadroom/max(live[0].Value.Uint64(), smallestHeap))); percent != last {
			debug.SetGCPercent(percent) // which stops the world
			last = percent
		}
	}
	return nil
}
