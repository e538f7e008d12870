package stream

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A write that takes stallTime has stalled, and what waits behind it counts.
const stallTime, sweepPeriod = 250 * time.Millisecond, 100 * time.Millisecond

var errOverBudget = errors.New("its reader had stalled the longest when the user's buffer was full (see --link-buffer)")

// A Holder is a Conn that takes in bytes which nobody has asked for yet.
type Holder interface {
	// Holds returns how many it has, or the most that it may have.
	Holds() int64
}

// A Budget bounds the bytes that some streams hold for readers that stall. Past it,
// those that have stalled the longest are reset. A nil *Budget bounds nothing.
type Budget struct {
	limit   int64
	armed   atomic.Bool  // a sweep is due
	writing atomic.Int64 // flows, those that were reset but are still stuck included

	mu    sync.Mutex
	flows map[*flow]struct{}
}

// NewBudget returns a Budget of so many bytes.
func NewBudget(limit int64) *Budget { return &Budget{limit: limit, flows: map[*flow]struct{}{}} }

// A flow is one direction of a stream, as its writer.
type flow struct {
	budget       *Budget
	to, from     Conn
	abort        context.CancelCauseFunc
	writingSince atomic.Int64 // as a duration since epoch; 0 between writes
}

var epoch = time.Now().Add(-time.Second)

func (b *Budget) watch(to, from Conn, abort context.CancelCauseFunc) (_ io.Writer, done func()) {
	if b == nil {
		return to, func() {}
	}
	f := &flow{budget: b, to: to, from: from, abort: abort}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.flows[f] = struct{}{}
	return f, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.flows, f)
	}
}

func (f *flow) Write(p []byte) (int, error) {
	f.writingSince.Store(int64(time.Since(epoch)))
	defer f.writingSince.Store(0)
	f.budget.writing.Add(1)
	defer f.budget.writing.Add(-1)
	f.budget.arm()
	return f.to.Write(p)
}

// readSize is small while many writes are under way. A reset frees nothing from a write
// that is stuck behind a frozen connection, so such writes must not each get a whole chunk.
func (b *Budget) readSize() int {
	const little = 2 << 10
	if b.writing.Load()*ChunkSize > b.limit/4 {
		return little
	}
	return ChunkSize
}

func (b *Budget) arm() {
	if !b.armed.Load() && !b.armed.Swap(true) {
		time.AfterFunc(sweepPeriod, b.sweep)
	}
}

func (b *Budget) sweep() {
	type stall struct {
		*flow
		lasted time.Duration
	}
	b.armed.Store(false)
	var stalls []stall
	b.mu.Lock()
	for f := range b.flows {
		if since := f.writingSince.Load(); since != 0 {
			stalls = append(stalls, stall{f, time.Since(epoch) - time.Duration(since)})
		}
	}
	b.mu.Unlock()
	if len(stalls) > 0 {
		b.arm()
	}

	slices.SortFunc(stalls, func(a, b stall) int { return cmp.Compare(a.lasted, b.lasted) })
	var held int64
	for _, s := range stalls {
		if s.lasted < stallTime {
			continue
		}
		if holder, ok := s.from.(Holder); ok {
			held += holder.Holds()
		}
		if held += ChunkSize; held > b.limit {
			s.abort(errBroken{errOverBudget})
		}
	}
}
