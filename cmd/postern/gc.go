package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/postern-dev/postern/internal/retry"
)

// paceCollector raises the garbage collector's target while the heap is small. The SSH library allocates for each packet, so a
// small heap would be collected hundreds of times a second. It does nothing if GOGC is set. BenchmarkOptimisations measures the gain.
func paceCollector(ctx context.Context) error {
	const minHeadroom, minHeap = 12 << 20, 4 << 20
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for last := 100; os.Getenv("GOGC") == "" && retry.Sleep(ctx, time.Second); {
		metrics.Read(live)
		percent := int(max(100, 100*minHeadroom/max(live[0].Value.Uint64(), minHeap)))
		if percent != last {
			debug.SetGCPercent(percent) // it stops the world, so it is called only for a change
			last = percent
		}
	}
	return nil
}
