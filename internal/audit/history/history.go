// Package history answers an auditor's questions from the audit log. It opens no file, reads no clock, and must not import a Kubernetes
// package.
//
// A question reads its inputs once, and keeps what its answer needs and about two bits for each line. The lines come in any order and any
// number of times, so what a question keeps must not depend on their order. Whatever the log leaves open is a Gap of the answer.
package history

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/audit/logfile"
	"github.com/postern-dev/postern/internal/policy/service"
)

// An Input is a file or standard input.
type Input struct {
	Name string
	Open func() (io.ReadCloser, error)
}

// A Query narrows a question. Each field may be zero.
type Query struct {
	Target Target
	User   string // in any letter case
	Period Period
}

func (q Query) asksAbout(user string) bool { return q.User == "" || strings.EqualFold(q.User, user) }

// A Period includes both of its ends. An end that is zero is that of the log.
type Period struct{ Since, Until time.Time }

func (p Period) startsAfter(t time.Time) bool { return !p.Since.IsZero() && t.Before(p.Since) }
func (p Period) endsBefore(t time.Time) bool  { return !p.Until.IsZero() && t.After(p.Until) }
func (p Period) has(t time.Time) bool         { return !p.startsAfter(t) && !p.endsBefore(t) }

// meets reports whether an Item's own times let it hold in the period.
func (p Period) meets(item *format.Item) bool {
	return !p.endsBefore(item.NotBefore) && (item.Expires.IsZero() || item.Expires.After(p.Since))
}

// An Answer is complete only if it has no Gaps.
type Answer[Row any] struct {
	Period Period
	// Replicas are those whose lines were read. A log does not show whether there were others.
	Replicas []string
	Rows     iter.Seq[Row]
	Gaps     []Gap
}

// A log is what every question needs to know about its inputs.
type log struct {
	mu        sync.Mutex
	processes map[string]*process // by Instance
	// unnumbered stands for all processes of the releases that did not number their lines.
	unnumbered process
	drops      map[drop]bool
	unreadable []Gap
	// rewritten is why an object that resembles an audit line could not be decoded.
	rewritten error
}

// An observer is given each line of a process once. A line that is not numbered may come again.
type observer func(*process, *format.Line)

func read(ctx context.Context, inputs []Input, observe observer) (*log, error) {
	l := &log{processes: map[string]*process{}, drops: map[drop]bool{}}
	var lines, found int
	var names []string
	for _, input := range inputs {
		tally, err := l.readInput(ctx, input, observe)
		if err != nil {
			return nil, err
		}
		l.noteUnreadable(input.Name, tally)
		lines, found, names = lines+tally.Lines, found+tally.Found, append(names, input.Name)
	}
	if found == 0 && l.rewritten != nil {
		return nil, fmt.Errorf("no audit line in %s can be read (export the lines as the gateway wrote them): %w",
			strings.Join(names, ", "), l.rewritten)
	}
	if found == 0 {
		return nil, fmt.Errorf(`no audit line among the %s of %s (expected the standard output of postern run: `+
			`JSON objects with "time" and "event", as they are or under a key such as log, message or line)`,
			counted(lines, "line"), strings.Join(names, ", "))
	}
	for _, p := range l.processes {
		p.finish()
	}
	return l, nil
}

func (l *log) readInput(ctx context.Context, input Input, observe observer) (logfile.Tally, error) {
	file, err := input.Open()
	if err != nil {
		return logfile.Tally{}, err
	}
	defer file.Close()
	tally, err := logfile.Read(ctx, file, func(object []byte) bool {
		var line format.Line
		err := decode(object, &line)
		l.mu.Lock()
		defer l.mu.Unlock()
		if err != nil && json.Valid(object) && bytes.Contains(object, []byte(`"configMap"`)) {
			l.rewritten = err
		}
		if err != nil || !isAuditLine(&line) {
			return false
		}
		l.add(&line, observe)
		return true
	})
	if errors.Is(err, io.ErrUnexpectedEOF) {
		l.unreadable = append(l.unreadable, Gap{Kind: Unreadable, Message: input.Name + " is compressed, and its end is missing"})
	} else if err != nil {
		return tally, fmt.Errorf("%s: %w", input.Name, err)
	}
	return tally, nil
}

// unnumberedEvents are all that were written before lines had numbers. Other programs' logs may have a time and an event too.
var unnumberedEvents = []string{
	format.Open, format.Close, format.Login, format.Logout, format.Listen, format.Unlisten, format.Cut, format.Denial, format.Failure,
	format.Dropped, format.Flood, "sign-in", "sign-in-refused", "sign-in-groups", "sign-in-ended",
}

func isNumbered(line *format.Line) bool { return line.Instance != "" && line.Seq > 0 }

func isAuditLine(line *format.Line) bool {
	hasSubject := line.Action != "" || line.Key != "" || line.Count > 0
	return !line.Time.IsZero() && line.Event != "" && (isNumbered(line) || hasSubject && slices.Contains(unnumberedEvents, line.Event))
}

func (l *log) add(line *format.Line, observe observer) {
	line.Time = line.Time.UTC()
	p := &l.unnumbered
	if isNumbered(line) {
		if p = l.processes[line.Instance]; p == nil {
			p = newProcess(line)
			l.processes[line.Instance] = p
		}
	}
	if !p.add(line) {
		return
	}
	if line.Event == format.Dropped {
		l.drops[drop{p, line.Time, line.Count}] = true
	}
	observe(p, line)
}

// inOrder returns the numbered processes, oldest first.
func (l *log) inOrder() []*process {
	return slices.SortedFunc(maps.Values(l.processes), func(a, b *process) int {
		return cmp.Or(a.first.Compare(b.first), cmp.Compare(a.instance, b.instance))
	})
}

// spans returns the times from the first to the last line of each process, oldest first.
func (l *log) spans() (spans []Period) {
	for _, p := range append(l.inOrder(), &l.unnumbered) {
		if !p.first.IsZero() {
			spans = append(spans, Period{p.first, p.last})
		}
	}
	slices.SortFunc(spans, func(a, b Period) int { return a.Since.Compare(b.Since) })
	return spans
}

// bound gives a period the log's ends where it has none.
func (l *log) bound(p Period) Period {
	spans := l.spans()
	whole := Period{spans[0].Since, slices.MaxFunc(spans, func(a, b Period) int { return a.Until.Compare(b.Until) }).Until}
	if p.Until.IsZero() {
		p.Until = later(whole.Until, p.Since)
	}
	if p.Since.IsZero() {
		p.Since = earlier(whole.Since, p.Until)
	}
	return p
}

// names returns how the gateways completed the names of Services. Without a baseline, it lacks their namespace.
func (l *log) names() (all []service.Names) {
	var scopes []service.Scope
	for _, p := range l.inOrder() {
		same := func(s service.Scope) bool {
			return s.Domain == p.scope.Domain && slices.Equal(s.Search, p.scope.Search)
		}
		if p.scope != nil && !slices.ContainsFunc(scopes, same) {
			scopes, all = append(scopes, *p.scope), append(all, p.scope.Names())
		}
	}
	if all == nil {
		return []service.Names{usualNames}
	}
	return all
}

var usualNames = service.NewScope("", []string{"svc." + service.DefaultDomain, service.DefaultDomain}).Names()

func answer[Row any](l *log, period Period, rows iter.Seq[Row], gaps []Gap) Answer[Row] {
	a := Answer[Row]{Period: period, Rows: rows, Gaps: gaps}
	for _, p := range l.processes {
		a.Replicas = append(a.Replicas, p.replica)
	}
	a.Replicas = sortedSet(a.Replicas)
	return a
}

func sortedSet(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// earlier ignores a zero time.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func counted[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
