package history

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/policy/service"
)

// A numberSet takes a bit for each number, if they are close together.
type numberSet map[uint64]*[blockBits / 64]uint64

const blockBits = 1024

func (s numberSet) has(n uint64) bool {
	block := s[n/blockBits]
	return block != nil && block[n%blockBits/64]&(1<<(n%64)) != 0
}

func (s numberSet) add(n uint64) {
	if s[n/blockBits] == nil {
		s[n/blockBits] = new([blockBits / 64]uint64)
	}
	s[n/blockBits][n%blockBits/64] |= 1 << (n % 64)
}

// A process is what the log has of one run of a gateway.
type process struct {
	replica, instance string
	scope             *service.Scope
	first, last       time.Time
	stopped           bool

	seen numberSet
	// edges has the time of each line that lacks the line before or after it.
	edges map[uint64]time.Time
	// marks are the beginnings and ends of baselines.
	marks []baselineMark
	// merged are the times in which changes were not recorded one by one.
	merged []Period
	// lastChange is the change with the highest number.
	lastChange struct {
		seq  uint64
		at   time.Time
		more bool
	}

	// These are set by finish.
	holes     []hole
	baselines []baseline
}

type baselineMark struct {
	seq   uint64
	at    time.Time
	isEnd bool
}

// A baseline is a complete one.
type baseline struct {
	begin uint64
	at    time.Time
}

// A hole is a run of missing lines. It lies between the lines of two times, of which the first is zero at the start of a log.
type hole struct {
	firstSeq, lastSeq uint64
	Period
}

func newProcess(line *format.Line) *process {
	return &process{replica: line.Replica, instance: line.Instance, seen: numberSet{}, edges: map[uint64]time.Time{}}
}

func (p *process) isNumbered() bool { return p.seen != nil }

// add returns false for a line that it is known to have had.
func (p *process) add(line *format.Line) bool {
	if p.isNumbered() && !p.number(line.Seq, line.Time) {
		return false
	}
	p.first, p.last = earlier(p.first, line.Time), later(p.last, line.Time)
	switch line.Event {
	case format.Stop:
		p.stopped = true
	case format.BaselineBegin, format.BaselineEnd:
		p.marks = append(p.marks, baselineMark{line.Seq, line.At, line.Event == format.BaselineEnd})
		p.scope, p.first = cmp.Or(p.scope, line.Scope), earlier(p.first, line.At)
	case format.Merged:
		p.merged = append(p.merged, Period{line.Since, line.At})
	case format.Change:
		if line.Seq > p.lastChange.seq {
			p.lastChange.seq, p.lastChange.at, p.lastChange.more = line.Seq, line.At, line.More
		}
	}
	return true
}

func (p *process) number(seq uint64, at time.Time) bool {
	if p.seen.has(seq) {
		return false
	}
	p.seen.add(seq)
	p.edges[seq] = at
	for _, n := range [...]uint64{seq - 1, seq, seq + 1} {
		if p.seen.has(n-1) && p.seen.has(n+1) {
			delete(p.edges, n)
		}
	}
	return true
}

// finish works out the holes and the complete baselines from the lines so far.
func (p *process) finish() {
	p.holes, p.baselines = nil, nil
	var previous uint64
	for _, seq := range slices.Sorted(maps.Keys(p.edges)) {
		if seq > 1 && !p.seen.has(seq-1) {
			p.holes = append(p.holes, hole{previous + 1, seq - 1, Period{p.edges[previous], p.edges[seq]}})
		}
		previous = seq
	}
	slices.SortFunc(p.marks, func(a, b baselineMark) int { return cmp.Compare(a.seq, b.seq) })
	for i := 1; i < len(p.marks); i++ {
		begin, end := p.marks[i-1], p.marks[i]
		next, _ := slices.BinarySearchFunc(p.holes, begin.seq, func(h hole, seq uint64) int { return cmp.Compare(h.firstSeq, seq) })
		if !begin.isEnd && end.isEnd && (next == len(p.holes) || p.holes[next].firstSeq > end.seq) {
			p.baselines = append(p.baselines, baseline{begin.seq, begin.at})
		}
	}
}

// baselineAfter returns the first baseline that begins after a line, or the zero baseline.
func (p *process) baselineAfter(seq uint64) baseline {
	i, _ := slices.BinarySearchFunc(p.baselines, seq+1, func(b baseline, seq uint64) int { return cmp.Compare(b.begin, seq) })
	if i == len(p.baselines) {
		return baseline{}
	}
	return p.baselines[i]
}

// baselineAt returns the last baseline up to a time, or of all if that is zero. It returns the zero baseline if there is none.
func (p *process) baselineAt(t time.Time) baseline {
	for _, b := range slices.Backward(p.baselines) {
		if t.IsZero() || !b.at.After(t) {
			return b
		}
	}
	return baseline{}
}

func (p *process) names() service.Names {
	if p.scope == nil {
		return usualNames
	}
	return p.scope.Names()
}
