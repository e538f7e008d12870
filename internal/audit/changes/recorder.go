// Package changes writes to the audit log who has access: all of it in baselines, and each change in between. It works in the background,
// on tables that are already in force, so it never delays a cut. It must not import a Kubernetes package or a transport.
package changes

import (
	"context"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

const (
	day = 24 * time.Hour
	// A baseline follows a gap in the log, but no sooner than this after the last, so that it does not overload a slow output further.
	shortestBaselineInterval = time.Minute
	// The changes that are still queued at shutdown get this long.
	shutdownTimeout = time.Second
)

// A Log is what a Recorder needs of an *audit.Log.
type Log interface {
	WritePaced(context.Context, format.Line) error
	WriteStillOpen(context.Context) error
	TakeGap() bool
	LeaveGap()
	Err() error
}

// A Recorder follows one State.
type Recorder struct {
	log   Log
	queue queue

	// Only Run uses these. They describe the access that the log has stated so far.
	table        *access.Table // nil before the first baseline
	at           time.Time
	configMaps   map[enforce.ConfigMapID]lastEdit
	signIns      signIns
	lastBaseline time.Time
}

type lastEdit struct {
	revision configmap.Revision
	by       configmap.Authorship
}

// NewRecorder starts to collect the changes of a State. Run writes them.
func NewRecorder(state *enforce.State, log Log) *Recorder {
	r := &Recorder{log: log, configMaps: map[enforce.ConfigMapID]lastEdit{}, signIns: signIns{stated: map[string]statedSignIn{}}}
	r.queue.enforced = make(chan struct{}, 1)
	state.Observe(&r.queue)
	return r
}

// Run writes until ctx ends. If it cannot write all that happened before then, it leaves a gap in the log's numbers.
func (r *Recorder) Run(ctx context.Context) {
	writing, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() {
		if r.log.Err() != nil {
			giveUp()
		}
		time.AfterFunc(shutdownTimeout, giveUp)
	})()
	for tick := time.Tick(time.Second); ; {
		last := ctx.Err() != nil
		if r.catchUp(writing) != nil {
			r.log.LeaveGap()
			return
		}
		if last {
			return
		}
		select {
		case <-ctx.Done():
		case <-r.queue.enforced:
		case <-tick:
		}
	}
}

// catchUp writes the queued steps, and what the clock has brought.
func (r *Recorder) catchUp(ctx context.Context) error {
	for {
		now := time.Now()
		next := r.queue.take()
		if next == nil && r.table == nil {
			return nil
		}
		if next == nil {
			return r.advance(ctx, &step{Version: enforce.Version{Table: r.table, At: now}, since: now})
		}
		if err := r.advance(ctx, next); err != nil {
			return err
		}
	}
}

func (r *Recorder) advance(ctx context.Context, s *step) error {
	if r.table == nil {
		r.noteFirstList(s)
		r.table = s.Table
		r.moveTo(s.At)
		for _, record := range s.Table.ChangedSignIns(access.NewTable()) {
			r.signIns.restate(record, s.Table, r.at)
		}
		return r.writeBaseline(ctx)
	}
	authors := r.noteEdits(s)
	if err := r.writeLapses(ctx, s.since); err != nil {
		return err
	}
	since := r.moveTo(s.since)
	r.moveTo(s.At)
	if s.versions > 1 {
		if err := r.log.WritePaced(ctx, format.Line{Event: format.Merged, Since: since, At: r.at, Count: s.versions}); err != nil {
			return err
		}
	}
	if was := r.table; s.Table != was {
		r.table = s.Table
		if err := r.writeChange(ctx, was, authors); err != nil {
			return err
		}
	}
	newDay := r.at.Truncate(day).After(r.lastBaseline)
	if newDay || r.at.Sub(r.lastBaseline) >= shortestBaselineInterval && r.log.Err() == nil && r.log.TakeGap() {
		return r.writeBaseline(ctx)
	}
	return nil
}

// moveTo sets the At of the following lines. It never goes back, even if the clock does.
func (r *Recorder) moveTo(at time.Time) time.Time {
	if at = at.UTC(); at.After(r.at) {
		r.at = at
	}
	return r.at
}

// noteFirstList remembers who last edited each ConfigMap. It lets go of each document, as all of them together are larger than the table.
func (r *Recorder) noteFirstList(s *step) {
	for id, doc := range s.Edited {
		if doc != nil && !doc.Empty() {
			revision := configmap.RevisionOf(*doc, id.Kind)
			r.configMaps[id] = lastEdit{revision, revision.LastEdited()}
		}
		delete(s.Edited, id)
	}
}

// noteEdits returns the beginning of the lines for each ConfigMap that a step edits.
func (r *Recorder) noteEdits(s *step) map[enforce.ConfigMapID]format.Line {
	headers := make(map[enforce.ConfigMapID]format.Line, len(s.Edited))
	for id, doc := range s.Edited {
		var edit lastEdit
		if doc != nil {
			edit.revision = configmap.RevisionOf(*doc, id.Kind)
			edit.by = edit.revision.EditedFrom(r.configMaps[id].revision)
		}
		header := configMapHeader(id.Name, edit.by)
		header.Deleted = doc == nil || doc.Empty()
		headers[id], r.configMaps[id] = header, edit
		if header.Deleted {
			delete(r.configMaps, id)
		}
	}
	return headers
}

func configMapHeader(name string, by configmap.Authorship) format.Line {
	header := format.Line{Reason: by.Reason}
	header.ConfigMap = name
	if by.Author != "" {
		header.Author, header.AuthorFrom = by.Author, format.Caller
	} else if by.Managers != "" {
		header.Author, header.AuthorFrom = by.Managers, format.FieldManager
	}
	return header
}

func (r *Recorder) writeChange(ctx context.Context, was *access.Table, headers map[enforce.ConfigMapID]format.Line) error {
	out := &lines{ctx: ctx, log: r.log, event: format.Change, at: r.at}
	d := newDifference(was, r.table, out, func(id enforce.ConfigMapID) format.Line {
		header := headers[id]
		header.ConfigMap = id.Name
		return header
	})
	d.configMaps(func(records []string) { r.restateSignIns(out, records) })
	d.services()
	d.approvals()
	for _, record := range r.table.ChangedSignIns(was) {
		out.begin(signInHeader(record, was.SignInIn(record), r.table.SignInIn(record)))
		r.restateSignIns(out, []string{record})
	}
	return out.end()
}

// writeBaseline writes the table as its difference from an empty one.
func (r *Recorder) writeBaseline(ctx context.Context) error {
	r.log.TakeGap()
	r.lastBaseline = r.at
	if err := r.log.WritePaced(ctx, format.Line{Event: format.BaselineBegin, At: r.at, Scope: new(r.table.Scope())}); err != nil {
		return err
	}
	out := &lines{ctx: ctx, log: r.log, event: format.Baseline, at: r.at}
	d := newDifference(access.NewTable(), r.table, out, func(id enforce.ConfigMapID) format.Line {
		return configMapHeader(id.Name, r.configMaps[id].by)
	})
	d.configMaps(nil)
	d.approvals()
	for item := range r.signIns.all() {
		out.begin(signInHeader(item.Record, nil, r.table.SignInIn(item.Record)))
		out.gain(item)
	}
	if err := out.end(); err != nil {
		return err
	}
	if err := r.log.WriteStillOpen(ctx); err != nil {
		return err
	}
	return r.log.WritePaced(ctx, format.Line{Event: format.BaselineEnd, At: r.at, Count: out.count})
}
