package audit

import (
	"context"
	"errors"
	"sync"
	"time"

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
	l.writeSession(&sessionLine{event: eventNames[kind].begin, session: a.Session}, func() { l.unended[a.ID] = a.Session })
	a.stopWatching = context.AfterFunc(ctx, func() {
		if _, isCut := errors.AsType[enforce.Cut](context.Cause(ctx)); isCut {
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
		e := sessionLine{event: eventNames[a.Type].end, session: a.Session, lasted: time.Since(a.Since)}
		if a.Type == sessions.Stream {
			e.traffic = new(a.Traffic())
		}
		if cut, isCut := errors.AsType[enforce.Cut](context.Cause(a.ctx)); isCut {
			e.event, e.reason, e.change, e.author = "cut", cut.Reason, cut.Change, cut.Author
			if cut.Comment != "" {
				e.reason += ": " + cut.Comment
			}
			metrics.Cuts.WithLabelValues(string(a.Type)).Inc()
		} else if err != nil {
			e.reason = err.Error()
		}
		a.log.writeSession(&e, func() { delete(a.log.unended, a.ID) })
		a.log.open.Remove(a.Session)
	})
}

// writeSession calls track with l.mu held, so that no other line comes between that and this one.
func (l *Log) writeSession(e *sessionLine, track func()) {
	if l.out == nil {
		return
	}
	l.start()
	line := l.encodeSession(e, time.Now())
	l.mu.Lock()
	defer l.mu.Unlock()
	track()
	l.enqueue(capacity, line)
}
