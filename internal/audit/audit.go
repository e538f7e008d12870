// Package audit records who did what, as a JSON line for each event. Recording never waits for the
// output. While the output cannot be written, Err tells the callers to admit nothing new. It must not import a transport.
package audit

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/logwriter"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/sessions"
)

// Limits on the bytes that wait to be written.
const (
	// A client can cause any number of denials and failures. They are dropped first, so that
	// they cannot make a slow output refuse other users.
	refusalCapacity = 1 << 20
	// Past this, nothing new is admitted. The rest of the queue is reserved for the end records of open sessions.
	admissionCapacity = 2 << 20
	capacity          = 8 << 20
)

var errSlowOutput = errors.New("its reader is too slow")

// A Subject is who did what, and by which grant.
type Subject = sessions.Subject

type event = format.Line

// A Log is safe for use from any goroutine.
type Log struct {
	out  *logwriter.Writer // nil if the audit log is off
	open *sessions.List

	replica, instance string
	started           sync.Once
	backgroundBytes   int // queued by WritePaced since it last waited

	mu       sync.Mutex // guards the fields below, and is held while a line is numbered and queued
	seq      uint64
	lastLine time.Time
	hasGap   bool
	stopped  bool
	unended  map[uint64]*sessions.Session // those whose beginning is recorded, and whose end is not

	flood          *rate.Limiter // of the lines for failed logins
	refusedSignIns *rate.Limiter
	unlogged       atomic.Int64 // failed logins past that limit
}

// New returns a Log that writes to out, or nowhere if that is nil. It keeps the sessions that it records in open.
func New(out io.Writer, open *sessions.List) *Log {
	const burst = 10
	l := &Log{open: open, flood: rate.NewLimiter(rate.Every(6*time.Second), burst), refusedSignIns: rate.NewLimiter(1, 10*burst)}
	l.replica, _ = os.Hostname() // without one, lines have only the instance
	l.instance, l.unended = rand.Text()[:12], map[uint64]*sessions.Session{}
	metrics.AuditUp.Set(1)
	if out != nil {
		l.out = logwriter.New(logwriter.Config{
			Out: out, Capacity: capacity, Dropped: metrics.DroppedLines.WithLabelValues("audit").Inc,
			CaughtUp: func(dropped int) {
				const reason = "records were dropped while the audit log could not be written"
				l.write(capacity, event{Event: "dropped", Count: dropped, Reason: reason})
			},
		})
	}
	return l
}

// Err returns an error while the log cannot be written. New logins, listeners and streams must then be refused with it.
func (l *Log) Err() error {
	if l.out == nil {
		return nil
	}
	queued, err := l.out.Status()
	if err == nil && queued > admissionCapacity {
		err = errSlowOutput
	}
	if err != nil {
		return fmt.Errorf("the gateway cannot write its audit log: %w", err)
	}
	return nil
}

// Deny records a refusal to someone who proved a listed key.
func (l *Log) Deny(s Subject, reason string) {
	metrics.Denials.WithLabelValues(s.Action).Inc()
	l.write(refusalCapacity, event{Event: "denial", Subject: s, Reason: reason})
}

// Fail records a stream that was allowed but could not be connected.
func (l *Log) Fail(s Subject, err error) {
	l.write(refusalCapacity, event{Event: "failure", Subject: s, Reason: err.Error()})
}

// Unauthenticated records a connection that ended without a login. Anyone can
// cause these, so only a few that offered a key get a line; the rest are counted.
func (l *Log) Unauthenticated(s Subject, reason string) {
	metrics.Unauthenticated.Inc()
	switch {
	case s.Key == "":
	case l.flood.Allow():
		l.write(refusalCapacity, event{Event: "denial", Subject: s, Reason: reason})
	default:
		l.unlogged.Add(1)
	}
}

// Run reports in the diagnostic log and the metrics whether the log can be written, and periodically
// records the count of unlogged denials, or that the process is alive. It returns when ctx ends.
func (l *Log) Run(ctx context.Context, log logr.Logger) {
	check, flood := time.Tick(250*time.Millisecond), time.Tick(10*time.Second)
	if l.out != nil {
		l.start()
	}
	defer l.recordFlood()
	for wasUp := true; ; {
		select {
		case <-ctx.Done():
			return
		case <-flood:
			l.recordFlood()
			l.keepAlive()
		case <-check:
			err := l.Err()
			if wasUp && err != nil {
				metrics.AuditUp.Set(0)
				log.Error(err, "refusing new logins, listeners and streams until the audit log can be written; open ones continue")
			} else if !wasUp && err == nil {
				metrics.AuditUp.Set(1)
				log.Info("the audit log can be written again")
			}
			wasUp = err == nil
		}
	}
}

func (l *Log) recordFlood() {
	if count := l.unlogged.Swap(0); count > 0 {
		l.write(capacity, event{Event: "flood", Count: int(count), Reason: "further failed logins were not logged"})
	}
}
