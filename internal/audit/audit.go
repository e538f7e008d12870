// Package audit keeps the record of who did what: a JSON line for each event,
// the metrics, and the list of what is open now. It decides nothing.
package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/metrics"
)

// A Subject is who did what, and by which grant. Streams of rules have no user.
type Subject struct {
	User      string `json:"user,omitempty"`
	Key       string `json:"key,omitempty"`
	Source    string `json:"source,omitempty"`
	Action    string `json:"action,omitempty"`
	Target    string `json:"target,omitempty"`
	ConfigMap string `json:"configMap,omitempty"`
}

// Traffic is what a stream has carried.
type Traffic struct {
	Sent     int64 `json:"bytesSent"`
	Received int64 `json:"bytesReceived"`
}

type event struct {
	Time  time.Time `json:"time"`
	Event string    `json:"event"`
	ID    uint64    `json:"id,omitempty"`
	Subject
	*Traffic
	Seconds float64 `json:"seconds,omitempty"`
	Reason  string  `json:"reason,omitempty"`
	Change  string  `json:"change,omitempty"`
	Count   int     `json:"count,omitempty"`
}

// A Log is safe for use from any goroutine.
type Log struct {
	out *batchWriter // nil for nowhere

	mu         sync.Mutex // guards the fields below; never held while writing
	lastID     uint64
	open       map[*Activity]struct{}
	streams    int
	lastStream time.Time
	idle       chan struct{} // closed while streams is 0
	flood      *rate.Limiter
	unlogged   int
}

// New returns a Log that writes to out, or nowhere if that is nil.
func New(out io.Writer) *Log {
	const burst = 10
	l := &Log{open: map[*Activity]struct{}{}, idle: make(chan struct{}), flood: rate.NewLimiter(rate.Every(6*time.Second), burst)}
	close(l.idle)
	if out != nil {
		l.out = &batchWriter{out: out}
	}
	return l
}

func (l *Log) write(e event) {
	if l.out == nil {
		return
	}
	e.Time = time.Now().UTC()
	e.Subject, e.Reason = e.printable(), clip(e.Reason)
	line, _ := json.Marshal(e) // an event holds nothing that can fail
	l.out.write(append(line, '\n'))
}

// Flush returns once every record so far is written.
func (l *Log) Flush() {
	if l.out != nil {
		l.out.flush()
	}
}

// printable is for all that leaves the Log: JSON escapes only some of what can steer a terminal.
func (s Subject) printable() Subject {
	s.User, s.Target = clip(s.User), clip(s.Target)
	return s
}

func clip(text string) string {
	const longest = 1024
	return config.Printable(text[:min(len(text), longest)])
}

// Deny records a refusal to someone who proved a listed key.
func (l *Log) Deny(s Subject, reason string) {
	metrics.Denials.WithLabelValues(s.Action).Inc()
	l.write(event{Event: "denial", Subject: s, Reason: reason})
}

// Fail records a stream that was allowed but could not be connected.
func (l *Log) Fail(s Subject, err error) {
	l.write(event{Event: "failure", Subject: s, Reason: err.Error()})
}

// Unauthenticated records a connection that ended without a login. Anyone can
// cause these, so only a few that offered a key get a line; the rest are counted.
func (l *Log) Unauthenticated(s Subject, reason string) {
	metrics.Unauthenticated.Inc()
	if s.Key == "" {
		return
	}
	l.mu.Lock()
	allowed := l.flood.Allow()
	if !allowed {
		l.unlogged++
	}
	l.mu.Unlock()
	if allowed {
		l.write(event{Event: "denial", Subject: s, Reason: reason})
	}
}

// Run writes the count of unlogged denials now and then, until ctx ends.
func (l *Log) Run(ctx context.Context) {
	tick := time.NewTicker(10 * time.Second)
	defer tick.Stop()
	for ctx.Err() == nil {
		select {
		case <-tick.C:
		case <-ctx.Done():
		}
		l.mu.Lock()
		count := l.unlogged
		l.unlogged = 0
		l.mu.Unlock()
		if count > 0 {
			l.write(event{Event: "flood", Count: count, Reason: "further failed logins were not logged"})
		}
	}
}

// An Open is a login, listener or stream that has not ended.
type Open struct {
	ID   uint64 `json:"id"`
	Type Type   `json:"type"`
	Subject
	Since time.Time `json:"since"`
	Traffic
}

// Open lists what is open, oldest first.
func (l *Log) Open() []Open {
	l.mu.Lock()
	all := make([]Open, 0, len(l.open))
	for a := range l.open {
		all = append(all, Open{a.id, a.kind, a.subject, a.since, a.traffic()})
	}
	l.mu.Unlock()
	for i := range all {
		all[i].Subject = all[i].printable()
	}
	slices.SortFunc(all, func(a, b Open) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// LastStream returns when the newest stream began, be it open or not.
func (l *Log) LastStream() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastStream
}

// Streams counts those that are open, and returns a channel that is closed when
// there are none.
func (l *Log) Streams() (count int, idle <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.streams, l.idle
}
