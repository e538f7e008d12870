package audit

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/sessions"
)

var eventNames = map[sessions.Type]struct{ begin, end string }{
	sessions.Login:    {"login", "logout"},
	sessions.Listener: {"listen", "unlisten"},
	sessions.Stream:   {"open", "close"},
}

// An Activity is a session that is being recorded. Its record has a line for the
// beginning, and one for either the end or the cut.
type Activity struct {
	*sessions.Session
	log *Log

	ctx          context.Context
	stopWatching func() bool
	ended        sync.Once
}

// Begin lists a session and records its beginning. If ctx ends with an enforce.Cut as its cause,
// the cut is recorded at once, however long a stalled peer delays the End.
func (l *Log) Begin(ctx context.Context, kind sessions.Type, s Subject) *Activity {
	a := &Activity{Session: l.open.Add(kind, s), log: l, ctx: ctx}
	l.writeIf(capacity, event{Event: eventNames[kind].begin, ID: a.ID, Subject: s}, func() bool {
		l.unended[a.ID] = a.Session
		return true
	})
	a.stopWatching = context.AfterFunc(ctx, func() {
		if errors.As(context.Cause(ctx), new(enforce.Cut)) {
			a.end(nil)
		}
	})
	return a
}

// OnDisconnect sets the function that closes the session when an administrator asks for that. It must end the context of
// Begin with the Cut.
func (a *Activity) OnDisconnect(cut func(enforce.Cut)) {
	a.SetDisconnect(func(author, reason string) { cut(enforce.Disconnection(author, reason)) })
}

// End records the end, with the error that caused it, if any.
func (a *Activity) End(err error) {
	a.stopWatching()
	a.end(err)
}

func (a *Activity) end(err error) {
	a.ended.Do(func() {
		lasted := time.Since(a.Since).Round(time.Microsecond)
		e := event{Event: eventNames[a.Type].end, ID: a.ID, Subject: a.Subject, Seconds: lasted.Seconds()}
		if a.Type == sessions.Stream {
			e.Traffic = new(a.Traffic())
		}
		if cut := (enforce.Cut{}); errors.As(context.Cause(a.ctx), &cut) {
			e.Event, e.Reason, e.Change = "cut", cut.Reason, cut.Change
			if cut.Author != "" {
				e.Author, e.AuthorFrom = sessions.Clip(cut.Author), format.Caller
			}
			if cut.Comment != "" {
				e.Reason += ": " + cut.Comment
			}
			metrics.Cuts.WithLabelValues(string(a.Type)).Inc()
		} else if err != nil {
			e.Reason = err.Error()
		}
		a.log.writeIf(capacity, e, func() bool {
			delete(a.log.unended, a.ID)
			return true
		})
		a.log.open.Remove(a.Session)
	})
}
