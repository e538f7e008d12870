package broker

import (
	"context"
	"errors"
	"runtime"
	runtimemetrics "runtime/metrics"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/retry"
)

const (
	// Memory is checked again before clients that send this many bytes a millisecond could use up the rest.
	maxBytesPerMillisecond = 4 << 20
	// The streams of a user who was disconnected have this long to end.
	settleTime = time.Second
	// The approximate memory of an idle stream and of an idle login.
	streamCost, loginCost = 32 << 10, 128 << 10
	// A user or rule that uses less than this fraction of the limit is never disconnected or refused.
	exemptFraction = 32
)

var (
	errMemory     = errors.New("the gateway ran short of memory, and this user was using the most (--max-memory)")
	errRuleMemory = errors.New("the gateway is short of memory, and this rule has many streams (--max-memory)")
)

// CheckMemory refuses a new stream of a rule that has many streams, while the process is past Limits.Memory.
func (b *Broker) CheckMemory(streams int64) error {
	if b.overMemory.Load() && streams*streamCost >= b.conf.Limits.Memory/exemptFraction {
		metrics.Limited.WithLabelValues("memory").Inc()
		return errRuleMemory
	}
	return nil
}

// GuardMemory disconnects the user who is using the most memory whenever the process is past
// Limits.Memory, until ctx ends. The other limits cannot do that: the SSH library buffers a whole
// window for each stream, and does not report how much it has.
func (b *Broker) GuardMemory(ctx context.Context) {
	limit := b.conf.Limits.Memory
	threshold := limit
	var evicted []*account
	var settled time.Time
	var memory gauge
	for pause := time.Duration(0); retry.Sleep(ctx, pause); {
		if len(evicted) > 0 && time.Now().After(settled) {
			runtime.GC() // otherwise the live heap would still include their buffers
			for _, account := range evicted {
				b.accounts.readmit(account)
			}
			threshold, evicted = limit, nil
		}
		used, heap := memory.read()
		b.overMemory.Store(used > limit)
		pause = time.Duration(min(max((limit-max(used, heap))/maxBytesPerMillisecond, 20), 1000)) * time.Millisecond
		largest, size, total := b.accounts.estimate(heap)
		switch {
		case used <= limit:
			threshold = limit
		case used <= threshold: // the last eviction has yet to take effect
		case size < limit/exemptFraction, total < used-limit: // users are not the cause
		case time.Since(memory.counted) > settleTime: // the measurement is old, and memory may have been freed since
			runtime.GC()
		case b.accounts.evict(largest):
			metrics.Limited.WithLabelValues("memory").Inc()
			b.conf.Log.Info("short of memory: disconnecting the user who is using the most",
				"user", largest.user, "heldMiB", size>>20, "usedMiB", used>>20, "limitMiB", limit>>20)
			// Until this user's memory is freed, only further growth justifies disconnecting another.
			threshold, evicted, settled = used+limit/8, append(evicted, largest), time.Now().Add(settleTime)
		}
	}
}

// A gauge reads the process's memory use. Go measures the live heap only during a garbage collection.
type gauge struct {
	collections uint64
	counted     time.Time // when read first saw the latest collection
}

// read returns the size of the live heap plus the stacks, and that of the heap including garbage.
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

// estimate returns the account that uses the most memory, its use, and the use of all accounts. Framing and dropped data
// count as buffered, so that no use is missed. They would add up over days, so each estimate is capped at the heap's size.
func (a *accounts) estimate(heap int64) (largest *account, size, total int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, account := range a.byUser {
		buffered := account.buffered.Load()
		if buffered > heap {
			buffered = account.buffered.Add(heap - buffered)
		}
		held := buffered + account.streams.Used()*streamCost + account.logins.Used()*loginCost
		total += held
		if held > size && account.alive.Err() == nil {
			largest, size = account, held
		}
	}
	return largest, size, total
}

// evict ends a user's logins, and refuses new ones until readmit.
func (a *accounts) evict(account *account) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if account.references == 0 {
		return false
	}
	account.references++
	account.evict(errMemory)
	return true
}

// readmit lets the user's next login start with a new account.
func (a *accounts) readmit(account *account) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.byUser, account.user)
}

// Buffered counts bytes that the front holds for the user, such as all that arrives from the client.
// Streams subtract what they pass on. The front must read no more once it returns an error.
func (l *Login) Buffered(bytes int) error {
	l.account.buffered.Add(int64(bytes))
	return context.Cause(l.account.alive)
}

// A deliveryMeter subtracts the client's bytes from the account's buffered count once the stream has delivered them.
type deliveryMeter struct {
	stream.Meter
	account *account
	reverse bool // the client is the stream's target
}

func (m deliveryMeter) Sent(bytes int) {
	m.Meter.Sent(bytes)
	if !m.reverse {
		m.account.buffered.Add(-int64(bytes))
	}
}

func (m deliveryMeter) Received(bytes int) {
	m.Meter.Received(bytes)
	if m.reverse {
		m.account.buffered.Add(-int64(bytes))
	}
}
