package gateway

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/address"
	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/live"
	"github.com/postern-dev/postern/internal/sshwire"
)

// A holder is one login's claim on a reverse listener.
type holder struct {
	login   *login
	request access.Request
	// askedHost is echoed verbatim: clients look their forwards up by it.
	askedHost string
	chosen    bool // the gateway picked the port

	streams  context.Context // the login's: streams outlive a cancelled listener
	ended    context.Context
	end      context.CancelCauseFunc
	answered chan struct{} // closed once the client knows of the listener
	uncount  func()        // gives its quota back, the first time
}

var errCancelled = errors.New("cancelled by the client")

// listen serves -R.
func (l *login) listen(ctx context.Context, request *ssh.Request) {
	target, askedHost, err := listenTarget(request)
	verdict := access.Verdict{}
	var h *holder
	if err == nil {
		err = l.account.listeners.take()
	}
	switch {
	case err != nil:
		verdict.Reason = err.Error()
	case target.Path == "" && target.Port == 0:
		h, verdict = l.holdAnyPort(ctx, target, askedHost)
	default:
		h, verdict = l.hold(ctx, &holder{request: access.Request{Target: target}, askedHost: askedHost})
	}
	if h == nil {
		if err == nil {
			l.account.listeners.give()
		}
		asked := target.String()
		if target.Path == "" {
			asked = net.JoinHostPort(askedHost, strconv.Itoa(int(target.Port)))
		}
		message := l.deny(access.Listen, asked, verdict)
		l.notify("cannot listen on %s", message)
		_ = request.Reply(false, ssh.Marshal(sshwire.Refusal{Reason: message}))
		return
	}
	l.holders = append(slices.DeleteFunc(l.holders, func(h *holder) bool { return h.ended.Err() != nil }), h)
	var reply []byte
	if h.chosen {
		reply = ssh.Marshal(sshwire.BoundPort{Port: uint32(h.request.Target.Port)})
	}
	_ = request.Reply(true, reply)
	close(h.answered)
}

func listenTarget(request *ssh.Request) (target address.Address, askedHost string, err error) {
	if request.Type == sshwire.ListenSocket || request.Type == sshwire.CancelSocket {
		var bind sshwire.BindSocket
		if err := ssh.Unmarshal(request.Payload, &bind); err != nil {
			return target, "", err
		}
		_, err = address.Socket(bind.Path)
		return address.Address{Path: bind.Path}, "", err
	}
	var bind sshwire.BindTCP
	if err := ssh.Unmarshal(request.Payload, &bind); err != nil {
		return target, "", err
	}
	if target, err = address.TCP(bind.Host, bind.Port); err == nil {
		target, err = target.ForListening()
	}
	return target, bind.Host, err
}

func (l *login) holdAnyPort(ctx context.Context, target address.Address, askedHost string) (*holder, access.Verdict) {
	for _, target.Port = range l.conf.State.Overview(l.who).ListenPorts() {
		if h, verdict := l.hold(ctx, &holder{request: access.Request{Target: target}, askedHost: askedHost, chosen: true}); h != nil {
			return h, verdict
		}
	}
	return nil, access.Verdict{Reason: "no port that " + l.who.User + " may listen on there is free"}
}

// hold admits a holder and binds its address. If it returns none, the verdict
// has the reason. Otherwise the holder owns the quota that the caller took.
func (l *login) hold(ctx context.Context, h *holder) (*holder, access.Verdict) {
	if err := l.conf.Audit.Err(); err != nil {
		return nil, access.Verdict{Reason: err.Error()}
	}
	h.login, h.request.Login, h.request.Action = l, l.who, access.Listen
	h.streams, h.answered = ctx, make(chan struct{})
	h.ended, h.end = context.WithCancelCause(ctx)
	admission, verdict := l.conf.State.Admit(h.request, func(cut live.Cut) {
		h.release(cut)
		l.notify("no longer listening on %s: %s", h.request.Target, cut.Reason)
	})
	if !verdict.Allowed {
		h.end(nil)
		return nil, verdict
	}
	if err := l.reverse.add(h); err != nil {
		h.end(nil)
		admission.Release()
		return nil, access.Verdict{Reason: err.Error(), ConfigMap: verdict.ConfigMap}
	}
	h.uncount = sync.OnceFunc(l.account.listeners.give)
	activity := l.conf.Audit.Begin(h.ended, audit.Listener, l.subject(access.Listen, h.request.Target.String(), verdict))
	l.wg.Go(func() {
		<-h.ended.Done()
		l.reverse.remove(h)
		h.uncount()
		admission.Release()
		activity.End(context.Cause(h.ended))
		if errors.As(context.Cause(h.ended), new(live.Cut)) && sshwire.IsPostern(l.conn.ClientVersion()) {
			<-h.answered // so that it asks again, and is back as soon as its grant is
			_, _, _ = l.conn.SendRequest(sshwire.Unlistened, false, ssh.Marshal(sshwire.Bound{Address: h.request.Target.String()}))
		}
	})
	return h, verdict
}

// release frees the address before it returns, unless another login holds it too.
func (h *holder) release(cause error) {
	h.end(cause)
	h.login.reverse.remove(h)
}

func (l *login) cancelListen(request *ssh.Request) bool {
	target, _, err := listenTarget(request)
	i := slices.IndexFunc(l.holders, func(h *holder) bool {
		held := h.request.Target
		if h.chosen && target.Port == 0 { // some clients cancel by what they asked for
			held.Port = 0
		}
		return held == target
	})
	if err != nil || i < 0 {
		return false
	}
	l.holders[i].release(errCancelled)
	l.holders[i].uncount() // before the answer, as the client may ask for another at once
	l.holders = slices.Delete(l.holders, i, i+1)
	return true
}
