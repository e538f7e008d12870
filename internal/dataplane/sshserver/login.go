package sshserver

import (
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
)

// The connection stays open this long for a terminal to print why its login ends.
const printReasonTimeout = 200 * time.Millisecond

// A login is one authenticated SSH connection.
type login struct {
	*Server
	admitted  *broker.Login
	conn      *ssh.ServerConn
	transport *sshwire.Transport
	isLink    bool // the client is a postern

	forwards []forward // used only by the goroutine that answers requests

	sessions      atomic.Int32
	reasonPrinted chan struct{} // signalled when a session has printed why the login ends
}

func (l *login) run(channels <-chan ssh.NewChannel, requests <-chan *ssh.Request) {
	// Both queues are always drained: a full one freezes the connection.
	var wg sync.WaitGroup
	defer wg.Wait()
	handler := sshwire.Handler{Reserve: l.admitted.ReserveStream, Stream: l.dial, Session: l.session}
	wg.Go(func() { l.transport.Serve(&wg, channels, handler) })
	wg.Go(func() {
		for request := range requests {
			l.answer(request)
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
	l.admitted.Close(err)
}

// silenceTimeout is short where another connection could take over. Other clients may be
// suspended, or use a library that reads only when it is called.
func (l *login) silenceTimeout() time.Duration {
	if l.isLink || l.admitted.Listens() {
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
	<-l.admitted.Context().Done()
	if l.sessions.Load() > 0 {
		select {
		case <-l.reasonPrinted:
		case <-time.After(printReasonTimeout):
		}
	}
	_ = l.transport.Close()
}

// announceLeaving makes a linked postern connect to another replica.
func (l *login) announceLeaving() {
	select {
	case <-l.leaving:
		_, _, _ = l.conn.SendRequest(sshwire.Leaving, false, nil)
	case <-l.admitted.Context().Done():
	}
}

// endWhenDrained ends the login once the broker has stopped and no stream is left, so that its client reconnects elsewhere.
func (l *login) endWhenDrained() {
	select {
	case <-l.conf.Broker.Stopped():
		l.transport.AwaitNoChannels()
		l.admitted.End(broker.ErrShuttingDown)
	case <-l.admitted.Context().Done():
	}
}

// dial serves -L, -D, -J and -W.
func (l *login) dial(offer sshwire.Offer) {
	if offer.Forwarded {
		offer.Refuse(sshwire.ErrUnsupported)
		return
	}
	asked := offer.String()
	target, err := offer.Address()
	if err != nil {
		offer.Refuse(&stream.Refusal{Code: stream.Prohibited, Reason: l.admitted.Deny(access.Dial, asked, err)})
		return
	}
	if refusal := l.admitted.Dial(target, asked, offer.Accept); refusal != nil {
		offer.Refuse(refusal)
	}
}

func (l *login) answer(request *ssh.Request) {
	switch request.Type {
	case sshwire.ListenTCP, sshwire.ListenSocket:
		l.listen(request)
	case sshwire.CancelTCP, sshwire.CancelSocket:
		_ = request.Reply(l.cancelListen(request), nil)
	case sshwire.Leaving:
		l.admitted.MarkLeaving()
		_ = request.Reply(true, nil)
	default:
		_ = request.Reply(false, nil)
	}
}
