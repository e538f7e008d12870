package audit

import (
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/metrics"
)

// requestAction is the action in the denial of a request, or of an answer to one.
const requestAction = "request"

// A Request is the request for approval that a record is about, and who acted on it.
type Request struct {
	ID, User, Target string
	Period           time.Duration
	// Author is empty if the gateway acted. Key and Source are the author's.
	Author, Key, Source string
}

// Request records an event of a request.
func (l *Log) Request(what string, r Request, reason string) {
	metrics.RequestEvents.WithLabelValues(what).Inc()
	line := format.Line{
		Event: what, Subject: Subject{User: r.User, Key: r.Key, Source: r.Source, Target: r.Target, Approval: r.ID},
		Seconds: r.Period.Seconds(), Reason: reason, Author: r.Author,
	}
	if r.Author != "" {
		line.AuthorFrom = format.Gateway
	}
	l.write(capacity, line)
}

// RefuseRequest records that a user was not allowed to make or to answer a request.
func (l *Log) RefuseRequest(user, key, source, target string, cause error) {
	l.Deny(Subject{User: user, Key: key, Source: source, Action: requestAction, Target: target}, cause.Error())
}
