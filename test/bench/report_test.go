package bench

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// samples are the timings of one quantity.
type samples []time.Duration

// percentile returns milliseconds, by the nearest-rank method.
func (s samples) percentile(p int) float64 {
	rank := (len(s)*p + 99) / 100
	return float64(slices.Sorted(slices.Values(s))[rank-1]) / float64(time.Millisecond)
}

// comparison holds pairs of timings: postern's, and a baseline's for the same event.
type comparison struct{ measured, baseline samples }

func (c *comparison) add(measured, baseline time.Duration) {
	c.measured, c.baseline = append(c.measured, measured), append(c.baseline, baseline)
}

func (c *comparison) report(b *testing.B, name, baseline string) {
	b.ReportMetric(c.measured.percentile(50), name+"-p50-ms")
	b.ReportMetric(c.measured.percentile(99), name+"-p99-ms")
	b.ReportMetric(c.baseline.percentile(50), name+"-"+baseline+"-p50-ms")
	b.ReportMetric(c.measured.percentile(50)/c.baseline.percentile(50), name+"/"+baseline)
}

// Fields of /proc/PID/status.
const (
	residentNow  = "VmRSS:"
	residentPeak = "VmHWM:"
	residentFile = "RssFile:" // pages of the binary, which the kernel can drop
)

// residentMiB reads a process's resident memory. Off Linux it is 0.
func residentMiB(b *testing.B, process *testbed.Process, field string) float64 {
	b.Helper()
	if runtime.GOOS != "linux" {
		return 0
	}
	_, rest, _ := strings.Cut(testbed.ReadFile(b, fmt.Sprintf("/proc/%d/status", process.PID())), field)
	var kib float64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		b.Fatalf("reading %s %v", field, err)
	}
	return kib / 1024
}
