package stream

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Budget bounds the bytes that the streams of one user or one fast link hold for readers that have stalled.
type Budget struct {
	Owner string // "user" or "link", for the error
	Bytes int64
}

// A Backlog is the bytes that one stream holds for its reader.
type Backlog struct {
	Bytes int64
	Since time.Time         // when the reader last made progress
	Reset func(cause error) // must not block
}

// Enforce resets the streams that have stalled the longest, until total fits the Budget.
// total is the sum of the backlogs, plus any bytes that no reset can free.
func (b Budget) Enforce(total int64, backlogs []Backlog) {
	slices.SortFunc(backlogs, func(x, y Backlog) int { return x.Since.Compare(y.Since) })
	for i := 0; i < len(backlogs) && total > b.Bytes; i++ {
		backlogs[i].Reset(fmt.Errorf("its reader had stalled the longest when the %s's buffer was full (see --link-buffer)", b.Owner))
		total -= backlogs[i].Bytes
	}
}

// A stream has stalled once a write has been blocked for stallTime.
const stallTime, sweepPeriod = 250 * time.Millisecond, 100 * time.Millisecond

// A Holder is a Conn that buffers incoming bytes before they are read.
type Holder interface {
	// Holds returns how many bytes are buffered, or an upper bound.
	Holds() int64
}

// A Group is a set of streams that share a Budget, whatever their transports. It finds the stalled ones
// by timing their writes. A nil *Group has no limit.
type Group struct {
	budget  Budget
	armed   atomic.Bool  // a sweep is scheduled
	writing atomic.Int64 // writes in progress, including the blocked ones of streams that were reset

	mu    sync.Mutex
	flows map[*flow]struct{}
}

// NewGroup returns an empty Group.
func NewGroup(budget Budget) *Group { return &Group{budget: budget, flows: map[*flow]struct{}{}} }

// A flow is the writer for one direction of a stream.
type flow struct {
	group        *Group
	to, from     Conn
	abort        context.CancelCauseFunc
	writingSince atomic.Int64 // as a duration since epoch; 0 between writes
}

var epoch = time.Now().Add(-time.Second)

func (g *Group) watch(to, from Conn, abort context.CancelCauseFunc) (_ io.Writer, done func()) {
	if g == nil {
		return to, func() {}
	}
	f := &flow{group: g, to: to, from: from, abort: abort}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.flows[f] = struct{}{}
	return f, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.flows, f)
	}
}

func (f *flow) Write(p []byte) (int, error) {
	f.writingSince.Store(int64(time.Since(epoch)))
	defer f.writingSince.Store(0)
	f.group.writing.Add(1)
	defer f.group.writing.Add(-1)
	f.group.arm()
	return f.to.Write(p)
}

// readSize is small while many writes are in progress. A reset does not free the buffer of a write
// that is blocked on a frozen connection, so such writes must not each hold a whole chunk.
func (g *Group) readSize() int {
	const small = 2 << 10
	if g.writing.Load()*ChunkSize > g.budget.Bytes/4 {
		return small
	}
	return ChunkSize
}

func (g *Group) arm() {
	if !g.armed.Load() && !g.armed.Swap(true) {
		time.AfterFunc(sweepPeriod, g.sweep)
	}
}

func (g *Group) sweep() {
	g.armed.Store(false)
	var backlogs []Backlog
	var total int64
	g.mu.Lock()
	for f := range g.flows {
		since := time.Duration(f.writingSince.Load())
		if since == 0 {
			continue
		}
		g.arm()
		if time.Since(epoch)-since < stallTime {
			continue
		}
		backlog := Backlog{Bytes: ChunkSize, Since: epoch.Add(since), Reset: func(cause error) { f.abort(brokenError{cause}) }}
		if holder, ok := f.from.(Holder); ok {
			backlog.Bytes += holder.Holds()
		}
		backlogs, total = append(backlogs, backlog), total+backlog.Bytes
	}
	g.mu.Unlock()
	g.budget.Enforce(total, backlogs)
}
