package history

import (
	"hash/maphash"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/sessions"
)

// A session is a login, a listener or a stream.
type session struct {
	sessions.Subject
	process    *process
	start, end time.Time // end is zero if the log has none
	lastSeen   time.Time // the last time at which it is known to have been open
	traffic    sessions.Traffic
	cut        bool
	reason     string
}

// A pairing reports each session that was open in a period once. The line of an end says all that there is to say, so a beginning is
// kept only until that line has been read.
type pairing struct {
	period Period
	// wants must give the same answer for all lines of a session.
	wants  func(s *sessions.Subject, isStream bool) bool
	report func(*session)

	open  map[sessionID]*session
	ended map[*process]numberSet
	// endedUnnumbered grows with the sessions that are wanted, because only their content tells such lines from their copies.
	endedUnnumbered map[uint64]struct{}
	seed            maphash.Seed
}

type sessionID struct {
	process *process
	id      uint64
}

func newPairing(period Period, wants func(*sessions.Subject, bool) bool, report func(*session)) *pairing {
	return &pairing{period: period, wants: wants, report: report, seed: maphash.MakeSeed(),
		open: map[sessionID]*session{}, ended: map[*process]numberSet{}, endedUnnumbered: map[uint64]struct{}{}}
}

func (g *pairing) observe(p *process, line *format.Line) {
	const longest = 1e9 // seconds; more would not fit a Duration
	s := session{Subject: line.Subject, process: p, start: line.Time, lastSeen: line.Time}
	switch line.Event {
	case format.Login, format.Listen, format.Open:
	case format.StillOpen:
		s.start = line.Since
	case format.Logout, format.Unlisten, format.Close, format.Cut:
		lasted := time.Duration(min(max(line.Seconds, 0), longest)*1e6+0.5) * time.Microsecond
		s.start, s.end, s.cut, s.reason = line.Time.Add(-lasted), line.Time, line.Event == format.Cut, line.Reason
	default:
		return
	}
	isStream := line.Event == format.Open || line.Event == format.Close || line.Traffic != nil || line.Type == sessions.Stream
	if !g.wants(&s.Subject, isStream) {
		return
	}
	if line.Traffic != nil {
		s.traffic = *line.Traffic
	}
	ids := g.idsOf(&s, line.ID)
	for _, id := range ids {
		if g.hasEnded(id) {
			return
		}
	}
	if s.end.IsZero() {
		g.begin(ids[0], s)
		return
	}
	for _, id := range ids {
		delete(g.open, id)
	}
	g.markEnded(ids[0])
	if !g.period.endsBefore(s.start) && !g.period.startsAfter(s.end) {
		g.report(&s)
	}
}

// idsOf returns the session's ID, and then others that it may have. Without an Instance, the processes' IDs repeat, so the subject and
// the minute of the start are part of the ID. The start that an end's line implies may fall in a neighbouring minute.
func (g *pairing) idsOf(s *session, id uint64) []sessionID {
	if s.process.isNumbered() {
		return []sessionID{{s.process, id}}
	}
	type content struct {
		id                   uint64
		user, source, target string
	}
	hash := maphash.Comparable(g.seed, content{id, s.User, s.Source, s.Target}) + uint64(s.start.Unix()/60)
	return []sessionID{{s.process, hash}, {s.process, hash - 1}, {s.process, hash + 1}}
}

func (g *pairing) hasEnded(id sessionID) bool {
	if id.process.isNumbered() {
		return g.ended[id.process].has(id.id)
	}
	_, found := g.endedUnnumbered[id.id]
	return found
}

func (g *pairing) markEnded(id sessionID) {
	if !id.process.isNumbered() {
		g.endedUnnumbered[id.id] = struct{}{}
		return
	}
	if g.ended[id.process] == nil {
		g.ended[id.process] = numberSet{}
	}
	g.ended[id.process].add(id.id)
}

func (g *pairing) begin(id sessionID, s session) {
	if known := g.open[id]; known != nil {
		known.start, known.lastSeen = earlier(known.start, s.start), later(known.lastSeen, s.lastSeen)
	} else if !g.period.endsBefore(s.start) {
		g.open[id] = &s
	}
}

// finish reports the sessions that have no end in the log, unless they are known to have ended before the period.
func (g *pairing) finish(l *log) {
	ends := map[*process]time.Time{}
	for _, p := range l.processes {
		ends[p] = l.endOf(p)
	}
	for _, s := range g.open {
		processEnded := !ends[s.process].IsZero() && g.period.startsAfter(ends[s.process])
		// A later baseline would have listed it.
		unlisted := !g.period.Since.IsZero() && s.process.baselineAt(g.period.Since).at.After(s.lastSeen)
		if !processEnded && !unlisted {
			g.report(s)
		}
	}
}
