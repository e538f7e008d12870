package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/audit/logfile"
)

// A Gap is something that the log leaves open, and that could change an answer.
type Gap struct {
	Kind     GapKind `json:"kind"`
	Replica  string  `json:"replica,omitempty"`
	Instance string  `json:"instance,omitempty"`
	// Since and Until are zero where the log does not bound the Gap.
	Since   time.Time `json:"since,omitzero"`
	Until   time.Time `json:"until,omitzero"`
	Message string    `json:"message"`
}

// A GapKind is the cause of a Gap.
type GapKind string

// The causes.
const (
	MissingLines GapKind = "missing-lines"
	DroppedLines GapKind = "dropped"
	NoBaseline   GapKind = "no-baseline"
	NoStop       GapKind = "no-stop"
	NoLog        GapKind = "no-log"
	Merged       GapKind = "merged"
	OldRelease   GapKind = "old-release"
	Unreadable   GapKind = "unreadable"
	// Ambiguous is for a target that the log does not suffice to compare.
	Ambiguous GapKind = "ambiguous"
)

// A need is a set of what a question rests on.
type need uint8

const (
	// needSessions is for the sessions that were open in the period, whenever they began.
	needSessions need = 1 << iota
	// needChanges is for the changes in the period.
	needChanges
	// needAccess is for the Items that were in force, whenever they were gained.
	needAccess
)

type drop struct {
	process *process
	time    time.Time
	count   int
}

func (l *log) noteUnreadable(name string, tally logfile.Tally) {
	if tally.Damaged > 0 {
		l.unreadable = append(l.unreadable, Gap{Kind: Unreadable, Message: fmt.Sprintf(
			"%s has %s that cannot be read (cut off, damaged or over %d MiB), first at line %d",
			name, counted(tally.Damaged, "line"), logfile.MaxLine>>20, tally.FirstDamaged)})
	}
	if tally.Found == 0 {
		l.unreadable = append(l.unreadable, Gap{Kind: Unreadable, Message: name + " has no audit line"})
	}
}

// gaps returns those that concern a bounded period, oldest first.
func (l *log) gaps(period Period, needs need) []Gap {
	gaps := slices.Concat(l.unreadable, l.uncovered(period), l.oldRelease(period, needs), l.severalGateways())
	for _, p := range l.processes {
		gaps = append(gaps, p.gaps(period, needs)...)
		if gap, found := l.noStop(p, period); found {
			gaps = append(gaps, gap)
		}
	}
	for d := range l.drops {
		// The line follows the loss. If lines are numbered, their numbers show a loss that began within the period.
		if !period.startsAfter(d.time) && (period.has(d.time) || !d.process.isNumbered() && needs&needSessions != 0) {
			gaps = append(gaps, d.process.gap(DroppedLines, Period{Until: d.time},
				"dropped %s before %s, because its output was blocked", counted(d.count, "line"), stamp(d.time)))
		}
	}
	slices.SortFunc(gaps, func(a, b Gap) int {
		return cmp.Or(cmp.Or(a.Since, a.Until).Compare(cmp.Or(b.Since, b.Until)), cmp.Compare(a.Message, b.Message),
			cmp.Compare(a.Instance, b.Instance))
	})
	return gaps
}

func (p *process) gap(kind GapKind, when Period, format string, args ...any) Gap {
	return Gap{Kind: kind, Replica: p.replica, Instance: p.instance, Since: when.Since, Until: when.Until,
		Message: cmp.Or(p.replica, "a gateway") + " " + fmt.Sprintf(format, args...)}
}

// gaps returns those between the process's start and its last line.
func (p *process) gaps(period Period, needs need) (gaps []Gap) {
	for _, h := range p.holes {
		if gap, found := p.gapOf(h, period, needs); found {
			gaps = append(gaps, gap)
		}
	}
	if needs&(needChanges|needAccess) == 0 {
		return gaps
	}
	for _, m := range p.merged {
		if !period.endsBefore(m.Since) && m.Until.After(period.Since) {
			gaps = append(gaps, p.gap(Merged, m, "recorded only the sum of the changes from %s to %s", stamp(m.Since), stamp(m.Until)))
		}
	}
	c := p.lastChange
	if c.more && !period.endsBefore(c.at) && !period.startsAfter(p.last) && p.baselineAfter(c.seq).begin == 0 {
		gaps = append(gaps, p.gap(MissingLines, Period{Since: c.at}, "lacks the rest of the change at %s", stamp(c.at)))
	}
	return gaps
}

// gapOf judges a hole. Its effect lasts until the next baseline, which repeats the Items and the sessions that are open.
func (p *process) gapOf(h hole, period Period, needs need) (Gap, bool) {
	if period.endsBefore(h.Since) || p.stopped && period.startsAfter(p.last) {
		return Gap{}, false
	}
	atStart, next := h.Since.IsZero(), p.baselineAfter(h.lastSeq)
	what := fmt.Sprintf("lacks %s (from seq %d) between %s and %s",
		counted(h.lastSeq-h.firstSeq+1, "line"), h.firstSeq, stamp(h.Since), stamp(h.Until))
	if atStart {
		what = fmt.Sprintf("lacks the %s before %s", counted(h.lastSeq, "line"), stamp(h.Until))
	}
	if needs&needAccess != 0 && (next.begin == 0 || next.at.After(period.Since)) {
		kind, until := MissingLines, "from then on"
		if atStart {
			kind = NoBaseline
		}
		if next.begin != 0 {
			until = "until the baseline at " + stamp(next.at)
		}
		return p.gap(kind, Period{h.Since, next.at}, "%s, so its grants are not known %s", what, until), true
	}
	inPeriod := !period.startsAfter(h.Until) && (!atStart || p.first.After(period.Since))
	switch {
	case inPeriod && needs != needAccess:
		return p.gap(MissingLines, h.Period, "%s", what), true
	case needs&needSessions != 0 && next.begin == 0 && !p.stopped:
		return p.gap(MissingLines, h.Period, "%s, so what began then and has not ended is not listed", what), true
	}
	return Gap{}, false
}

// endOf returns a time by which a process had ended, or zero. A replica runs one process at a time.
func (l *log) endOf(p *process) (end time.Time) {
	if p.stopped {
		return p.last
	}
	for _, next := range l.processes {
		if next != p && next.replica == p.replica && next.first.After(p.last) {
			end = earlier(end, next.first)
		}
	}
	return end
}

func (l *log) noStop(p *process, period Period) (Gap, bool) {
	if p.stopped || !p.last.Before(period.Until) {
		return Gap{}, false
	}
	end := l.endOf(p)
	if end.IsZero() {
		return p.gap(NoStop, Period{Since: p.last},
			"has no stop line, and no line after %s: it was killed, or any later lines are not in the input", stamp(p.last)), true
	}
	return p.gap(NoStop, Period{p.last, end}, "ended without a stop line between %s and %s, and may have lost its last lines",
		stamp(p.last), stamp(end)), end.After(period.Since)
}

// uncovered returns the parts of the period that lie in no process's log.
func (l *log) uncovered(period Period) (gaps []Gap) {
	var reached time.Time
	for _, span := range l.spans() {
		switch {
		case !span.Since.After(later(reached, period.Since)):
		case reached.IsZero():
			gaps = append(gaps, Gap{Kind: NoLog, Until: span.Since, Message: "the log begins only at " + stamp(span.Since)})
		case reached.Before(period.Until):
			gaps = append(gaps, Gap{Kind: NoLog, Since: reached, Until: span.Since,
				Message: fmt.Sprintf("no replica has a log from %s to %s", stamp(reached), stamp(span.Since))})
		}
		reached = later(reached, span.Until)
	}
	if reached.Before(period.Until) {
		gaps = append(gaps, Gap{Kind: NoLog, Since: reached, Message: "the log ends at " + stamp(reached)})
	}
	return gaps
}

func (l *log) oldRelease(period Period, needs need) []Gap {
	p := &l.unnumbered
	if p.first.IsZero() || len(l.processes) > 0 && (period.endsBefore(p.first) || period.startsAfter(p.last)) {
		return nil
	}
	lack := "did not record grants, keys or their changes"
	if needs == needSessions {
		lack = "did not number its lines, so a missing one cannot be noticed"
	}
	return []Gap{{Kind: OldRelease, Since: p.first, Until: p.last,
		Message: fmt.Sprintf("the lines from %s to %s are of a release that %s", stamp(p.first), stamp(p.last), lack)}}
}

func (l *log) severalGateways() []Gap {
	var namespaces []string
	for _, p := range l.processes {
		if p.scope != nil {
			namespaces = append(namespaces, cmp.Or(p.scope.Own, "none"))
		}
	}
	if namespaces = sortedSet(namespaces); len(namespaces) < 2 {
		return nil
	}
	return []Gap{{Kind: Ambiguous, Message: "the input mixes the gateways of the namespaces " + strings.Join(namespaces, ", ") +
		", in which the same name may mean another user or target"}}
}
