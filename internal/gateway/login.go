package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/live"
	"github.com/postern-dev/postern/internal/sshwire"
	"github.com/postern-dev/postern/internal/stream"
)

// A terminal gets this long to be told why its login ends.
const farewellTimeout = 200 * time.Millisecond

// A login is one authenticated SSH connection.
type login struct {
	*Server
	who       access.Login
	account   *account
	conn      *ssh.ServerConn
	transport *sshwire.Transport

	peerLeaving atomic.Bool // the client is a postern that is draining

	holders []*holder // used only by the goroutine that answers requests

	notices  chan string // for a terminal; dropped when nobody reads them
	sessions atomic.Int32
	farewell chan struct{} // a session has said why the login ends
}

func newLogin(s *Server, who access.Login, account *account, conn *ssh.ServerConn, transport *sshwire.Transport) *login {
	return &login{
		Server: s, who: who, account: account, conn: conn, transport: transport,
		notices: make(chan string, 16), farewell: make(chan struct{}, 1),
	}
}

var errLoggedOut = errors.New("the login ended")

func (l *login) run(ctx context.Context, channels <-chan ssh.NewChannel, requests <-chan *ssh.Request) {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer context.AfterFunc(l.account.welcome, func() { end(context.Cause(l.account.welcome)) })()

	// Both queues are always drained: a full one freezes the connection.
	var wg sync.WaitGroup
	defer wg.Wait()
	admission, verdict := l.conf.State.Admit(access.Request{Login: l.who, Action: access.LogIn}, func(cut live.Cut) { end(cut) })
	if !verdict.Allowed { // revoked since the handshake
		l.conf.Audit.Deny(l.subject(access.LogIn, "", verdict), verdict.Reason)
		_ = l.transport.Close()
		wg.Go(func() { ssh.DiscardRequests(requests) })
		for range channels { //nolint:revive // draining
		}
		return
	}
	defer admission.Release()
	activity := l.conf.Audit.Begin(ctx, audit.Login, l.subject(access.LogIn, "", verdict))

	wg.Go(func() { l.transport.Serve(&l.wg, channels, func(offer sshwire.Offer) { l.open(ctx, offer) }) })
	wg.Go(func() {
		for request := range requests {
			l.answer(ctx, request)
		}
	})
	wg.Go(func() { l.hangUpAfter(ctx) })
	if sshwire.IsPostern(l.conn.ClientVersion()) {
		wg.Go(func() {
			select {
			case <-l.leaving:
				_, _, _ = l.conn.SendRequest(sshwire.Leaving, false, nil)
			case <-ctx.Done():
			}
		})
	}

	err := l.transport.KeepAlive(l.conn)
	if isLogout(err) {
		err = nil
	}
	putOut := context.Cause(l.account.welcome)
	end(cmp.Or(putOut, errLoggedOut))
	activity.End(cmp.Or(putOut, err))
}

// isLogout reports whether a client hung up of its own accord (RFC 4253 section 11.1).
func isLogout(err error) bool {
	const byApplication = "ssh: disconnect, reason 11:" // the library exports no type for it
	return err == nil || errors.Is(err, io.EOF) || strings.HasPrefix(err.Error(), byApplication)
}

func (l *login) hangUpAfter(ctx context.Context) {
	<-ctx.Done()
	if l.sessions.Load() > 0 {
		select {
		case <-l.farewell:
		case <-time.After(farewellTimeout):
		}
	}
	_ = l.transport.Close()
}

func (l *login) open(ctx context.Context, offer sshwire.Offer) {
	// It counts from now on, as a dial that hangs holds as much as a stream.
	if err := l.account.streams.take(); err != nil {
		_ = offer.Reject(ssh.ResourceShortage, l.deny(access.Dial, "a further stream", access.Verdict{Reason: err.Error()}))
		return
	}
	defer l.account.streams.give()
	channel, overSSH := offer.(sshwire.ChannelOffer)
	switch channelType := offer.ChannelType(); {
	case channelType == sshwire.DirectTCP || channelType == sshwire.DirectSocket:
		l.dial(ctx, offer)
	case channelType == "session" && overSSH:
		l.session(ctx, channel)
	default:
		_ = offer.Reject(ssh.UnknownChannelType, "postern only forwards ports and sockets")
	}
}

func (l *login) answer(ctx context.Context, request *ssh.Request) {
	switch request.Type {
	case sshwire.ListenTCP, sshwire.ListenSocket:
		l.listen(ctx, request)
	case sshwire.CancelTCP, sshwire.CancelSocket:
		_ = request.Reply(l.cancelListen(request), nil)
	case sshwire.Leaving:
		l.peerLeaving.Store(true)
		l.conf.Changed()
		_ = request.Reply(true, nil)
	default:
		_ = request.Reply(false, nil)
	}
}

// carry runs a stream between the client's side and the socket that the gateway holds
// for it. connect makes the client's side, and is called only if the request is
// allowed. Admitting comes before the first byte, so an edit made while the socket
// was being connected counts. The error is connect's.
func (l *login) carry(ctx context.Context, request access.Request, socket stream.Socket, early *stream.Early,
	connect func(context.Context) (stream.Conn, error),
) (access.Verdict, error) {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	admission, verdict := l.conf.State.Admit(request, func(cut live.Cut) {
		end(cut)
		socket.Reset()
		l.notify("%s: closed: %s", request.Target, cut.Reason)
	})
	if !verdict.Allowed {
		socket.Reset()
		return verdict, nil
	}
	defer admission.Release()

	channel, err := connect(ctx)
	if err != nil {
		socket.Reset()
		return verdict, err
	}
	activity := l.conf.Audit.Begin(ctx, audit.Stream, l.subject(request.Action, request.Target.String(), verdict))
	client, target := channel, stream.Conn(socket)
	if request.Action == access.Listen {
		client, target = target, client
	}
	if err = early.Finish(target, activity); err == nil {
		err = l.account.stalled.Join(ctx, client, target, passing{activity, l.account, request.Action == access.Listen})
	}
	activity.End(err)
	return verdict, nil
}

func (l *login) subject(action access.Action, target string, verdict access.Verdict) audit.Subject {
	return subject(l.conn, l.who, action, target, verdict.ConfigMap)
}

// deny records a refusal, and returns what to tell the client.
func (l *login) deny(action access.Action, target string, verdict access.Verdict) string {
	l.conf.Audit.Deny(l.subject(action, target, verdict), verdict.Reason)
	return config.Printable(fmt.Sprintf("%.300s: %s", target, verdict.Reason))
}

func (l *login) notify(format string, args ...any) {
	select {
	case l.notices <- config.Printable(fmt.Sprintf(format, args...)):
	default:
	}
}
