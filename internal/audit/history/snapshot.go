package history

import (
	"maps"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
)

// eachItem calls use for the Items that a line lists, gains or loses.
func eachItem(line *format.Line, use func(item *format.Item, lost bool)) {
	for i := range line.Lost {
		use(&line.Lost[i], true)
	}
	for _, items := range [...][]format.Item{line.Items, line.Gained} {
		for i := range items {
			use(&items[i], false)
		}
	}
}

// A snapshot finds the Items that each process had at one time. An Item's last mention up to that time says whether it was in force,
// and the mentions before a complete baseline are forgotten.
type snapshot struct {
	at    time.Time // zero for the end of the log
	wants func(*format.Item) bool

	states map[*process]*state
	// lastStopped is the only one whose state is kept of the processes that stopped before the time.
	lastStopped *process
}

type state struct {
	mentions map[string]mention // by the Item's identity; nil once the process is of no more use
	floor    uint64             // the number of the line at which the last baseline begins
	pruneAt  int
}

type mention struct {
	seq  uint64
	item *format.Item // nil if it was lost
}

func newSnapshot(at time.Time, wants func(*format.Item) bool) *snapshot {
	return &snapshot{at: at, wants: wants, states: map[*process]*state{}}
}

func (s *snapshot) stateOf(p *process) *state {
	if s.states[p] == nil {
		s.states[p] = &state{mentions: map[string]mention{}}
	}
	return s.states[p]
}

func (s *snapshot) observe(p *process, line *format.Line) {
	upTo := Period{Until: s.at}
	if line.Event == format.Stop && (s.at.IsZero() || line.Time.Before(s.at)) {
		s.retire(p)
	}
	if line.At.IsZero() || upTo.endsBefore(line.At) || !p.isNumbered() {
		return
	}
	state := s.stateOf(p)
	if state.mentions == nil || line.Seq < state.floor {
		return
	}
	eachItem(line, func(item *format.Item, lost bool) {
		if !s.wants(item) {
			return
		}
		switch id := item.Identity(); {
		case state.mentions[id].seq > line.Seq:
		case lost:
			state.mentions[id] = mention{seq: line.Seq}
		default:
			state.mentions[id] = mention{line.Seq, new(*item)} // a copy, so that the rest of the line is freed
		}
	})
	if len(state.mentions) > state.pruneAt {
		p.finish()
		s.prune(p)
	}
}

func (s *snapshot) retire(p *process) {
	older := s.lastStopped
	if older == nil || p.last.After(older.last) || p.last.Equal(older.last) && p.instance > older.instance {
		s.lastStopped = p
	} else {
		older = p
	}
	if older != nil && older != s.lastStopped {
		s.stateOf(older).mentions = nil
	}
}

func (s *snapshot) prune(p *process) {
	const leastGrowth = 1000
	state := s.stateOf(p)
	state.floor = p.baselineAt(s.at).begin
	maps.DeleteFunc(state.mentions, func(_ string, m mention) bool { return m.seq < state.floor })
	state.pruneAt = 2*len(state.mentions) + leastGrowth
}

// has reports whether a process has a baseline up to the time, and was kept.
func (s *snapshot) has(p *process) bool {
	return p.baselineAt(s.at).begin > 0 && s.stateOf(p).mentions != nil
}

// items returns those of a process, in a fixed order.
func (s *snapshot) items(p *process) (items []*format.Item) {
	s.prune(p)
	mentions := s.stateOf(p).mentions
	for _, id := range slices.Sorted(maps.Keys(mentions)) {
		if item := mentions[id].item; item != nil {
			items = append(items, item)
		}
	}
	return items
}
