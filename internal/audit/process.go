package audit

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/sessions"
)

// backgroundShare is how many bytes of baselines and changes may be queued at once. It is a small part of refusalCapacity, so that they
// cause no other line to be dropped.
const backgroundShare = 64 << 10

// SetProcess replaces the names that each line gives its process, unless they are empty. Call it before any other method.
func (l *Log) SetProcess(replica, instance string) {
	if replica != "" {
		l.replica = replica
	}
	if instance != "" {
		l.instance = instance
	}
}

// encode returns a line that lacks its number and its end. It is called without l.mu, because it takes most of a line's time.
func (l *Log) encode(e event) []byte {
	e.Time, e.Replica, e.Instance = time.Now().UTC(), l.replica, l.instance
	e.Subject, e.Reason, e.Author = e.Printable(), sessions.Clip(e.Reason), sessions.Clip(e.Author)
	line, _ := json.Marshal(e) // an event holds nothing that can fail
	return line[:len(line)-len("}")]
}

// write drops the event if more than queueLimit bytes would be waiting.
func (l *Log) write(queueLimit int, e event) { l.writeIf(queueLimit, e, func() bool { return true }) }

// writeIf calls wanted with l.mu held, so that no other line comes between its answer and the event. It returns the line's size.
func (l *Log) writeIf(queueLimit int, e event, wanted func() bool) int {
	if l.out == nil {
		return 0
	}
	l.start()
	line := l.encode(e)
	l.mu.Lock()
	defer l.mu.Unlock()
	if wanted() {
		l.enqueue(queueLimit, line)
	}
	return len(line)
}

// start writes the first line, once.
func (l *Log) start() {
	l.started.Do(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.enqueue(capacity, l.encode(event{Event: format.Start}))
	})
}

// enqueue numbers a line and queues it. The caller holds l.mu.
func (l *Log) enqueue(queueLimit int, line []byte) {
	if l.stopped {
		return
	}
	line = append(strconv.AppendUint(append(line, `,"seq":`...), l.seq+1, 10), "}\n"...)
	switch {
	case l.out.WriteWithin(queueLimit, line):
		l.seq++
		l.lastLine = time.Now()
	case queueLimit > refusalCapacity:
		l.seq++
		l.hasGap = true
	}
}

// keepAlive writes a line if there has been none for a while.
func (l *Log) keepAlive() {
	l.mu.Lock()
	idle := time.Since(l.lastLine) >= format.AliveInterval
	l.mu.Unlock()
	if idle && l.Err() == nil {
		l.write(capacity, event{Event: format.Alive})
	}
}

// Close writes the last line, and waits briefly for the queued records to be written.
func (l *Log) Close() {
	if l.out == nil {
		return
	}
	l.start()
	l.mu.Lock()
	l.enqueue(capacity, l.encode(event{Event: format.Stop}))
	l.stopped = true
	l.mu.Unlock()
	l.out.Close()
}

// LeaveGap skips a number, in place of lines that will never be written.
func (l *Log) LeaveGap() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seq++
}

// TakeGap reports whether a numbered line has been dropped since the last call.
func (l *Log) TakeGap() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	had := l.hasGap
	l.hasGap = false
	return had
}

// WritePaced writes a line of a baseline or a change. Unlike all other methods it waits for the output, and fails if ctx ends meanwhile.
// Only one goroutine may call it, or WriteStillOpen.
func (l *Log) WritePaced(ctx context.Context, line format.Line) error {
	return l.writePacedIf(ctx, line, func() bool { return true })
}

func (l *Log) writePacedIf(ctx context.Context, e event, wanted func() bool) error {
	if l.backgroundBytes > backgroundShare {
		if err := l.out.Flush(ctx); err != nil {
			return err
		}
		l.backgroundBytes = 0
	}
	l.backgroundBytes += l.writeIf(capacity, e, wanted)
	return ctx.Err()
}

// WriteStillOpen writes a line for each session whose beginning is recorded and whose end is not.
func (l *Log) WriteStillOpen(ctx context.Context) error {
	l.mu.Lock()
	open := maps.Clone(l.unended)
	l.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(open)) {
		s := open[id]
		e := event{Event: format.StillOpen, ID: id, Type: s.Type, Subject: s.Subject, Since: s.Since.UTC()}
		if err := l.writePacedIf(ctx, e, func() bool { return l.unended[id] != nil }); err != nil {
			return err
		}
	}
	return nil
}
