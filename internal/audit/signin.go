package audit

import (
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/sessions"
)

// A SignInEvent is the event of a record about a sign-in.
type SignInEvent string

// The events of a sign-in.
const (
	SignedIn      SignInEvent = "sign-in"
	SignInRefused SignInEvent = "sign-in-refused"
	GroupsChanged SignInEvent = "sign-in-groups"
	SignInEnded   SignInEvent = "sign-in-ended"
)

// A SignIn is whose sign-in a record is about. What is not known is empty.
type SignIn struct {
	User, Key, Source string
	Issuer, Subject   string
	Groups            []string
}

// SignIn records an event of a sign-in. Any guest can cause refusals, so past a rate they are only counted.
func (l *Log) SignIn(what SignInEvent, s SignIn, reason string) {
	metrics.SignInEvents.WithLabelValues(string(what)).Inc()
	queueLimit := capacity
	if what == SignInRefused {
		if !l.refusedSignIns.Allow() {
			l.unlogged.Add(1)
			return
		}
		queueLimit = refusalCapacity
	}
	l.write(queueLimit, event{
		Event: string(what), Subject: Subject{User: s.User, Key: s.Key, Source: s.Source, Issuer: s.Issuer},
		Sub: sessions.Clip(s.Subject), Groups: s.Groups, Reason: reason,
	})
}
