package soak

import (
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// usage is what a gateway holds at rest.
type usage struct{ descriptors, goroutines, heapMiB float64 }

// slack allows for what starts on first use or comes with the leadership. A round opens hundreds of
// streams and logins, so a descriptor or a goroutine left by each is far more.
var slack = usage{descriptors: 3, goroutines: 20, heapMiB: 8}

func (s *site) gateways() map[string]*testbed.Gateway {
	all := map[string]*testbed.Gateway{"the peer": s.peer}
	for _, r := range s.replicas {
		all[r.pod] = r.Gateway
	}
	return all
}

func (s *site) measureBase() map[string]usage {
	testbed.Eventually(s.t, "the replicas report", func() bool { return len(s.readReports(s.t.Context())) == len(s.replicas) })
	base := map[string]usage{}
	for name, gateway := range s.gateways() {
		base[name] = measure(s.t, gateway)
	}
	return base
}

func (s *site) waitBackAt(base map[string]usage) {
	for name, gateway := range s.gateways() {
		testbed.Within(s.t, recoveryPatience, name+" is back at its base", func() bool {
			was, now := base[name], measure(s.t, gateway)
			s.t.Logf("%s: descriptors, goroutines and MiB were %.0f and are %.0f", name, was, now)
			return now.descriptors <= was.descriptors+slack.descriptors &&
				now.goroutines <= was.goroutines+slack.goroutines && now.heapMiB <= was.heapMiB+slack.heapMiB
		})
	}
}

// measure reads the heap just after a collection, which the garbage of the scrapes brings about.
func measure(t *testing.T, gateway *testbed.Gateway) usage {
	const collections = "go_gc_duration_seconds_count"
	before := gateway.Metric(collections)
	testbed.Within(t, recoveryPatience, "the gateway collects garbage", func() bool {
		for range 50 {
			if gateway.Metric(collections) > before {
				return true
			}
		}
		return false
	})
	return usage{
		heapMiB:     gateway.Metric("go_memstats_heap_alloc_bytes") / (1 << 20),
		descriptors: gateway.Metric("process_open_fds"),
		goroutines:  gateway.Metric("go_goroutines"),
	}
}
