package audit

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/live"
	"github.com/postern-dev/postern/internal/metrics"
)

// A Type is a kind of Activity.
type Type string

// The types of Activity.
const (
	Login    Type = "login"
	Listener Type = "listener"
	Stream   Type = "stream"
)

var (
	eventNames = map[Type]struct{ begin, end string }{
		Login:    {"login", "logout"},
		Listener: {"listen", "unlisten"},
		Stream:   {"open", "close"},
	}
	sentBytes     = metrics.Bytes.WithLabelValues("sent")
	receivedBytes = metrics.Bytes.WithLabelValues("received")
)

// A series must exist for its first rise to show.
func init() {
	for kind := range eventNames {
		metrics.Open.WithLabelValues(string(kind))
		metrics.Opened.WithLabelValues(string(kind))
		metrics.Cuts.WithLabelValues(string(kind))
	}
	for _, action := range []access.Action{access.LogIn, access.Dial, access.Listen} {
		metrics.Denials.WithLabelValues(string(action))
	}
}

// An Activity is something that was admitted. Its record has a line for the
// beginning, and one for either the end or the cut.
type Activity struct {
	log     *Log
	id      uint64
	kind    Type
	subject Subject
	since   time.Time

	sent, received atomic.Int64

	ctx          context.Context
	stopWatching func() bool
	ended        sync.Once
}

// Begin records an activity. If ctx ends with a live.Cut as its cause, the cut is
// recorded at once, however long a stalled peer drags out the End.
func (l *Log) Begin(ctx context.Context, kind Type, s Subject) *Activity {
	a := &Activity{log: l, kind: kind, subject: s, since: time.Now(), ctx: ctx}
	l.mu.Lock()
	l.lastID++
	a.id, l.open[a] = l.lastID, struct{}{}
	if kind == Stream {
		l.lastStream = a.since
		if l.streams++; l.streams == 1 {
			l.idle = make(chan struct{})
		}
	}
	l.mu.Unlock()
	metrics.Open.WithLabelValues(string(kind)).Inc()
	metrics.Opened.WithLabelValues(string(kind)).Inc()
	l.write(event{Event: eventNames[kind].begin, ID: a.id, Subject: s})
	a.stopWatching = context.AfterFunc(ctx, func() {
		if errors.As(context.Cause(ctx), new(live.Cut)) {
			a.end(nil)
		}
	})
	return a
}

// Sent implements stream.Meter.
func (a *Activity) Sent(bytes int) { a.sent.Add(int64(bytes)); sentBytes.Add(float64(bytes)) }

// Received implements stream.Meter.
func (a *Activity) Received(bytes int) {
	a.received.Add(int64(bytes))
	receivedBytes.Add(float64(bytes))
}

func (a *Activity) traffic() Traffic { return Traffic{a.sent.Load(), a.received.Load()} }

// End records the end, with the error that caused it, if any.
func (a *Activity) End(err error) {
	a.stopWatching()
	a.end(err)
}

func (a *Activity) end(err error) {
	a.ended.Do(func() {
		e := event{Event: eventNames[a.kind].end, ID: a.id, Subject: a.subject, Seconds: time.Since(a.since).Round(time.Microsecond).Seconds()}
		if a.kind == Stream {
			e.Traffic = new(a.traffic())
		}
		if cut := (live.Cut{}); errors.As(context.Cause(a.ctx), &cut) {
			e.Event, e.Reason, e.Change = "cut", cut.Reason, cut.Change
			metrics.Cuts.WithLabelValues(string(a.kind)).Inc()
		} else if err != nil {
			e.Reason = err.Error()
		}
		metrics.Open.WithLabelValues(string(a.kind)).Dec()
		a.log.write(e)

		l := a.log
		l.mu.Lock()
		defer l.mu.Unlock()
		if delete(l.open, a); a.kind == Stream {
			if l.streams--; l.streams == 0 {
				close(l.idle)
			}
		}
	})
}
