package broker

import (
	"context"
	"errors"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/access"
)

// A Joined is a further connection of a Login. It makes no requests, so it is neither listed nor audited by itself.
type Joined struct {
	login     *Login
	admission *enforce.Admission
	ctx       context.Context
	end       context.CancelCauseFunc
}

// Is reports whether a principal has the login's user and key.
func (l *Login) Is(who Principal) bool {
	return who.User == l.who.User && who.Fingerprint == l.who.Fingerprint
}

// Join admits a further connection. It gets a decision of its own, as it may come from another address.
func (l *Login) Join(who Principal) (*Joined, error) {
	if !l.Is(who) {
		return nil, errors.New("the connection has another user or key than its login")
	}
	if err := l.account.descriptors.Take(1); err != nil {
		return nil, err
	}
	j := &Joined{login: l}
	j.ctx, j.end = context.WithCancelCause(l.ctx)
	var verdict access.Verdict
	request := access.Request{Login: who.Login, Action: access.LogIn}
	j.admission, verdict = l.broker.conf.State.Admit(request, func(cut enforce.Cut) { j.end(cut) })
	if !verdict.Allowed() {
		j.end(nil)
		l.account.descriptors.Release(1)
		return nil, errors.New(verdict.Reason)
	}
	return j, nil
}

// Context ends with the login, or when this connection loses access.
func (j *Joined) Context() context.Context { return j.ctx }

// Close must be called once.
func (j *Joined) Close() {
	j.end(nil)
	j.admission.Release()
	j.login.account.descriptors.Release(1)
}
