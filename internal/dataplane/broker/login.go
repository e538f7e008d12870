package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/printable"
	"github.com/postern-dev/postern/internal/sessions"
)

// A Login is a principal's admitted connection. Its front makes requests through it, disconnects
// when its Context ends, and then closes it.
type Login struct {
	broker    *Broker
	who       Principal
	account   *account
	admission *enforce.Admission
	activity  *audit.Activity

	ctx          context.Context
	end          context.CancelCauseFunc
	stopWatching func() bool

	notices   chan string
	listeners atomic.Int32
	leaving   atomic.Bool
}

var errLoggedOut = errors.New("the login ended")

// LogIn admits a principal until ctx ends or they lose access. It audits a refusal, whose error is meant for the client.
func (b *Broker) LogIn(ctx context.Context, who Principal) (*Login, error) {
	who.Issuer = b.issuerOf(who)
	l := &Login{broker: b, who: who, account: b.accounts.acquire(who.User), notices: make(chan string, 16)}
	l.ctx, l.end = context.WithCancelCause(ctx)
	verdict, err := l.admit()
	subject := who.Subject(access.LogIn, "", verdict.ConfigMap)
	if err != nil {
		l.end(err)
		b.accounts.release(l.account)
		b.conf.Audit.Deny(subject, err.Error())
		return nil, err
	}
	b.conf.Descriptors.Add(1)
	l.stopWatching = context.AfterFunc(l.account.alive, func() { l.end(errMemory) })
	l.activity = b.conf.Audit.Begin(l.ctx, sessions.Login, subject)
	l.activity.OnDisconnect(l.cut)
	return l, nil
}

func (l *Login) admit() (access.Verdict, error) {
	request := access.Request{Login: l.who.Login, Action: access.LogIn}
	admission, verdict := l.broker.conf.State.Admit(request, l.cut)
	if !verdict.Allowed() {
		return verdict, errors.New(verdict.Reason)
	}
	err := cmp.Or(l.broker.conf.Audit.Err(), context.Cause(l.account.alive))
	if err == nil {
		err = l.account.logins.Take()
	}
	if err != nil {
		admission.Release()
		return verdict, err
	}
	l.admission = admission
	return verdict, nil
}

func (l *Login) cut(cut enforce.Cut) { l.end(cut) }

// Context ends when the login does, with the reason as its cause.
func (l *Login) Context() context.Context { return l.ctx }

// Close ends the login and audits that. err is how the connection failed, or nil if the client
// logged out. If the gateway ended the login first, its own reason is recorded instead. Call it once.
func (l *Login) Close(err error) {
	reason := cmp.Or(context.Cause(l.ctx), context.Cause(l.account.alive))
	l.end(cmp.Or(reason, errLoggedOut))
	l.stopWatching()
	l.admission.Release()
	l.activity.End(cmp.Or(reason, err))
	l.account.logins.Release()
	l.broker.conf.Descriptors.Add(-1)
	l.broker.accounts.release(l.account)
}

// User returns the principal's name.
func (l *Login) User() string { return l.who.User }

// InTurn runs work that lists what the user may do, unless the login ends first. A user's calls take turns, because a long list takes
// time to make and to format, and many at once would occupy every core.
func (l *Login) InTurn(work func()) {
	if l.account.listing.Acquire(l.ctx, 1) == nil {
		defer l.account.listing.Release(1)
		work()
	}
}

// Overview returns what the principal may do. Call it in InTurn.
func (l *Login) Overview() access.Overview { return l.broker.conf.State.Overview(l.who.Login) }

// Notices delivers messages about cuts and refused listeners, for a terminal. They are dropped when nobody reads them.
func (l *Login) Notices() <-chan string { return l.notices }

// Listens reports whether the login holds a reverse listener.
func (l *Login) Listens() bool { return l.listeners.Load() > 0 }

// MarkLeaving notes that the client is draining, so that other holders of its listeners are preferred.
func (l *Login) MarkLeaving() {
	l.leaving.Store(true)
	l.broker.conf.Changed()
}

// ReserveStream counts a stream against the user's limit. A front calls it before it allocates
// anything for the stream, and calls release once it has freed all of that.
func (l *Login) ReserveStream() (release func(), refusal *stream.Refusal) {
	if err := l.account.streams.Take(); err != nil {
		return nil, &stream.Refusal{Code: stream.OverLimit, Reason: l.Deny(access.Dial, "a further stream", err)}
	}
	return l.account.streams.Release, nil
}

// Deny audits a request that the front itself refuses, and returns what to tell the client.
func (l *Login) Deny(action access.Action, target string, cause error) string {
	return l.deny(action, target, &access.Verdict{Reason: cause.Error()})
}

func (l *Login) deny(action access.Action, target string, verdict *access.Verdict) string {
	l.broker.conf.Audit.Deny(l.who.decided(action, target, verdict), verdict.Reason)
	message := printable.String(fmt.Sprintf("%.300s: %s", target, verdict.ClientReason()))
	if action == access.Listen { // SSH's reply has no field for the reason
		l.notify("cannot listen on %s", message)
	}
	return message
}

func (l *Login) notify(format string, args ...any) {
	if len(l.notices) == cap(l.notices) { // saves formatting one for each of thousands of streams
		return
	}
	select {
	case l.notices <- printable.String(fmt.Sprintf(format, args...)):
	default:
	}
}

// carry runs a stream between the client's side and the gateway's socket. connect opens the client's side,
// and is called only if the request is allowed. The request is admitted before the first byte is copied, so
// an edit made while the socket was connecting applies to it. carry returns an error only if connect does.
func (l *Login) carry(request *access.Request, socket stream.Socket, early *stream.Early,
	connect func(context.Context) (stream.Conn, error),
) (*access.Verdict, error) {
	ctx, end := context.WithCancelCause(l.ctx)
	defer end(nil)
	cutStream := func(cut enforce.Cut) {
		end(cut)
		socket.Reset()
		l.notify("%s: closed: %s", request.Target, cut.Reason)
	}
	admission, verdict := l.broker.admit(request, cutStream)
	if !verdict.Allowed() {
		socket.Reset()
		return verdict, nil
	}
	defer admission.Release()

	channel, err := connect(ctx)
	if err != nil {
		socket.Reset()
		return verdict, err
	}
	activity := l.beginStream(ctx, request, verdict)
	activity.OnDisconnect(cutStream)
	client, target := channel, stream.Conn(socket)
	reverse := request.Action == access.Listen
	if reverse {
		client, target = target, client
	}
	err = early.Finish(target, activity)
	if err == nil {
		err = l.account.streamGroup.Join(ctx, client, target, deliveryMeter{activity, l.account, reverse}, admission)
	}
	// The end of a login may close its connection, and so break the stream, before it has reached ctx.
	if cause := context.Cause(l.ctx); cause != nil && err != nil {
		end(cause)
		err = context.Cause(ctx)
	}
	activity.End(err)
	return verdict, nil
}

func (l *Login) beginStream(ctx context.Context, request *access.Request, verdict *access.Verdict) *audit.Activity {
	subject := l.who.decided(request.Action, request.Target.String(), verdict)
	if request.Dialled.IsValid() {
		subject.Address = netip.AddrPortFrom(request.Dialled, request.Target.Port).String()
	}
	return l.broker.conf.Audit.Begin(ctx, sessions.Stream, subject)
}
