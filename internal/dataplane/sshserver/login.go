package sshserver

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/printable"
)

// The connection stays open this long for a terminal to print why its login ends.
const printReasonTimeout = 200 * time.Millisecond

// It stays open at most this long for a running command or page to deliver its result.
const commandResultTimeout = 2 * time.Second

// A login is one authenticated SSH connection.
type login struct {
	*Server
	// ctx ends when the connection must, with the reason as its cause.
	ctx       context.Context
	end       context.CancelCauseFunc
	conn      *ssh.ServerConn
	transport *sshwire.Transport
	isLink    bool // the client is a postern

	admitted  atomic.Pointer[broker.Login] // nil while the client is a guest
	guest     *guest                       // nil unless it logged in as one
	promoting sync.Mutex
	visit     func() Visit // nil without a portal

	forwards []forward // used only by the goroutine that answers requests
	site     site      // the same

	sessions      atomic.Int32
	commands      sync.RWMutex  // each running command and page holds it for reading
	reasonPrinted chan struct{} // signalled when a session has printed why the login ends
}

func (l *login) run(channels <-chan ssh.NewChannel, requests <-chan *ssh.Request) {
	// Both queues are always drained: a full one freezes the connection.
	var wg sync.WaitGroup
	defer wg.Wait()
	if l.conf.Portal != nil {
		l.visit = sync.OnceValue(func() Visit { return l.conf.Portal.Visit(l) })
	}
	if l.guest != nil {
		wg.Go(l.endIfStillGuest)
	}
	if id := l.transport.ID(); id != "" && l.guest == nil {
		l.links.Store(id, l)
		defer l.links.Delete(id)
	}
	handler := sshwire.Handler{Reserve: l.reserveStream, Stream: l.dial, Session: l.session}
	wg.Go(func() { l.transport.Serve(&wg, channels, handler) })
	wg.Go(func() {
		for request := range requests {
			l.answer(&wg, request)
		}
	})
	wg.Go(l.disconnectWhenEnded)
	if l.isLink {
		wg.Go(l.announceLeaving)
	} else {
		wg.Go(l.endWhenDrained)
	}

	err := l.transport.KeepAlive(l.conn, l.silenceTimeout)
	if isLogout(err) {
		err = nil
	}
	l.close(err)
}

// close ends the login after its connection has. err is how that failed, or nil.
func (l *login) close(err error) {
	l.promoting.Lock()
	defer l.promoting.Unlock()
	if admitted := l.admitted.Load(); admitted != nil {
		admitted.Close(err)
		l.end(context.Cause(admitted.Context()))
		return
	}
	reason := "the guest did not sign in"
	if cause := cmp.Or(context.Cause(l.ctx), err); cause != nil {
		reason += ": " + cause.Error()
	}
	l.end(err)
	l.conf.Audit.Unauthenticated(l.guest.who.Subject(access.LogIn, "", ""), reason)
}

// silenceTimeout is short where another connection could take over. Other clients may be
// suspended, or use a library that reads only when it is called.
func (l *login) silenceTimeout() time.Duration {
	if admitted := l.admitted.Load(); l.isLink || admitted != nil && admitted.Listens() {
		return sshwire.FailoverTimeout
	}
	return l.conf.Limits.ClientTimeout
}

// isLogout reports whether the client chose to disconnect (RFC 4253 section 11.1).
func isLogout(err error) bool {
	const byApplication = "ssh: disconnect, reason 11:" // the library exports no type for it
	return err == nil || errors.Is(err, io.EOF) || strings.HasPrefix(err.Error(), byApplication)
}

func (l *login) disconnectWhenEnded() {
	<-l.ctx.Done()
	if admitted := l.admitted.Load(); admitted != nil {
		<-admitted.Context().Done() // so that its streams are audited with the cause, not as broken by the close
	}
	l.awaitCommands()
	if l.sessions.Load() > 0 {
		select {
		case <-l.reasonPrinted:
		case <-time.After(printReasonTimeout):
		}
	}
	_ = l.transport.Close()
}

// awaitCommands lets a command that has ended its own login, such as logout, deliver its result. The streams are cut by then.
func (l *login) awaitCommands() {
	timeout := time.AfterFunc(commandResultTimeout, func() { _ = l.transport.Close() })
	defer timeout.Stop()
	l.commands.Lock()
	defer l.commands.Unlock()
}

// announceLeaving makes a linked postern connect to another replica.
func (l *login) announceLeaving() {
	select {
	case <-l.leaving:
		_, _, _ = l.conn.SendRequest(sshwire.Leaving, false, nil)
	case <-l.ctx.Done():
	}
}

// endWhenDrained ends the login once the broker has stopped and no stream is left, so that its client reconnects elsewhere.
func (l *login) endWhenDrained() {
	select {
	case <-l.conf.Broker.Stopped():
		l.transport.AwaitNoChannels()
		l.end(broker.ErrShuttingDown)
	case <-l.ctx.Done():
	}
}

// dial serves -L, -D, -J and -W.
func (l *login) dial(offer sshwire.Offer) {
	if offer.Forwarded {
		offer.Refuse(sshwire.ErrUnsupported)
		return
	}
	if offer.ForServices {
		l.sendOffers(offer)
		return
	}
	asked := offer.String()
	target, err := offer.Address()
	admitted, notAdmitted := l.user()
	var refusal *stream.Refusal
	switch {
	case err == nil && target == access.PortalTarget && l.visit != nil && (admitted == nil || admitted.HasPortal()):
		if conn, err := offer.Accept(); err == nil {
			l.commands.RLock()
			defer l.commands.RUnlock()
			l.visit().Serve(l.ctx, portalConn{conn, l})
		}
	case notAdmitted != nil:
		refusal = &stream.Refusal{Code: stream.Prohibited, Reason: printable.String(notAdmitted.Error())}
	case admitted == nil:
		refusal = &stream.Refusal{Code: stream.Prohibited, Reason: l.visit().Refusal()}
	case err != nil:
		refusal = &stream.Refusal{Code: stream.Prohibited, Reason: admitted.Deny(access.Dial, asked, err)}
	default:
		refusal = admitted.Dial(target, asked, offer.Accept)
		if refusal != nil && refusal.MayAsk && l.visit != nil {
			refusal.Reason += "; to ask, run: " + requestCommand(l.Destination(admitted.User()), target.String())
		}
	}
	if refusal != nil {
		offer.Refuse(refusal)
	}
}

func (l *login) answer(wg *sync.WaitGroup, request *ssh.Request) {
	admitted, _ := l.user()
	if admitted == nil {
		_ = request.Reply(false, nil)
		return
	}
	switch request.Type {
	case sshwire.ListenTCP, sshwire.ListenSocket:
		l.listen(admitted, request)
	case sshwire.CancelTCP, sshwire.CancelSocket:
		_ = request.Reply(l.cancelListen(request), nil)
	case sshwire.Leaving:
		admitted.MarkLeaving()
		l.site.leave()
		_ = request.Reply(true, nil)
	case sshwire.NameListener:
		l.nameListener(request.Payload)
	case sshwire.Site:
		l.keepSite(wg, admitted)
		_ = request.Reply(true, nil)
	default:
		_ = request.Reply(false, nil)
	}
}
