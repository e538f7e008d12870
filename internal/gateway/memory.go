package gateway

import (
	"context"
	"errors"
	"runtime"
	runtimemetrics "runtime/metrics"
	"time"

	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/retry"
	"github.com/postern-dev/postern/internal/stream"
)

const (
	// The next look comes before clients that send this fast could use up what is left.
	fastestPerMillisecond = 4 << 20
	// The streams of a user who was put out have so long to end.
	settleTime = time.Second
	// About what they hold when idle.
	streamCost, loginCost = 32 << 10, 128 << 10
)

var errHeaviest = errors.New("the gateway ran short of memory, and this user held the most (--max-memory)")

// GuardMemory puts out the user who holds the most whenever the process is past Limits.Memory,
// until ctx ends. The other limits cannot do that: the SSH library takes in a window for each
// stream unasked, and tells nobody how much it has.
func (s *Server) GuardMemory(ctx context.Context) {
	limit := s.conf.Limits.Memory
	bar := limit
	var out []*account
	var settled time.Time
	var memory gauge
	for pause := time.Duration(0); retry.Sleep(ctx, pause); {
		if len(out) > 0 && time.Now().After(settled) {
			runtime.GC() // or the last count would still have what they held
			for _, account := range out {
				s.accounts.logOut(account)
			}
			bar, out = limit, nil
		}
		used, heap := memory.read()
		pause = time.Duration(min(max((limit-max(used, heap))/fastestPerMillisecond, 20), 1000)) * time.Millisecond
		heaviest, weight, ofAll := s.accounts.weigh(heap)
		switch {
		case used <= limit:
			bar = limit
		case used <= bar, weight < limit/32, ofAll < used-limit: // dealt with already, or users are not the cause
		case time.Since(memory.counted) > settleTime: // it may have been let go since
			runtime.GC()
		case s.accounts.putOut(heaviest):
			metrics.Limited.WithLabelValues("memory").Inc()
			s.conf.Log.Info("short of memory: ending the logins of the user who holds the most",
				"user", heaviest.logins.user, "heldMiB", weight>>20, "usedMiB", used>>20, "limitMiB", limit>>20)
			// Until that shows, only further growth is somebody else's.
			bar, out, settled = used+limit/8, append(out, heaviest), time.Now().Add(settleTime)
		}
	}
}

// A gauge reads the process's memory, of which Go counts the live part only when it collects.
type gauge struct {
	collections uint64
	counted     time.Time // when the last was first seen
}

// read returns the live heap with the stacks, and the heap with its garbage.
func (g *gauge) read() (used, heap int64) {
	samples := []runtimemetrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/cycles/total:gc-cycles"},
	}
	runtimemetrics.Read(samples)
	if collections := samples[3].Value.Uint64(); collections != g.collections {
		g.collections, g.counted = collections, time.Now()
	}
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64()), int64(samples[2].Value.Uint64())
}

// weigh estimates what users hold. It errs upwards, so that nobody can hide: framing and dropped
// data count as waiting too. They would add up over days, so each estimate is cut down to the heap.
func (a *accounts) weigh(heap int64) (heaviest *account, most, ofAll int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, account := range a.byUser {
		waiting := account.waiting.Load()
		if waiting > heap {
			waiting = account.waiting.Add(heap - waiting)
		}
		weight := waiting + account.streams.used.Load()*streamCost + account.logins.used.Load()*loginCost
		if ofAll += weight; weight > most && account.welcome.Err() == nil {
			heaviest, most = account, weight
		}
	}
	return heaviest, most, ofAll
}

// putOut ends a user's logins, and refuses further ones until the caller's logOut.
func (a *accounts) putOut(account *account) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if account.logins.used.Load() == 0 {
		return false
	}
	account.logins.used.Add(1)
	account.putOut(errHeaviest)
	return true
}

// arrived counts what a client has sent. Once the user is out, no more is taken in.
func (a *account) arrived(bytes int) error {
	a.waiting.Add(int64(bytes))
	return context.Cause(a.welcome)
}

// passing takes what a stream has passed on from the SSH client off what is waiting.
type passing struct {
	stream.Meter
	account *account
	reverse bool // the SSH client is the stream's target
}

func (p passing) Sent(bytes int) {
	if p.Meter.Sent(bytes); !p.reverse {
		p.account.waiting.Add(-int64(bytes))
	}
}

func (p passing) Received(bytes int) {
	if p.Meter.Received(bytes); p.reverse {
		p.account.waiting.Add(-int64(bytes))
	}
}
