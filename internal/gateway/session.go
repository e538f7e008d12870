package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/config"
)

// A session is where a shell would be. It shows what the user may reach, and
// then whatever is refused or cut, for as long as the client keeps it open.
type session struct {
	ssh.Channel
	terminal atomic.Bool
}

func (l *login) session(ctx context.Context, newChannel ssh.NewChannel) {
	channel, requests, err := newChannel.Accept()
	if err != nil {
		return
	}
	l.sessions.Add(1)
	defer func() {
		l.sessions.Add(-1)
		_ = channel.Close()
		ssh.DiscardRequests(requests)
	}()

	s := &session{Channel: channel}
	var notices <-chan string // nil until the client shows output
	// Input is read from the start: what waits in the SSH library is in no budget.
	quit := make(chan struct{})
	l.wg.Go(func() { s.awaitQuit(quit) })
	for {
		select {
		case request, open := <-requests:
			if !open {
				return
			}
			switch {
			case request.Type == "pty-req" && notices == nil:
				s.terminal.Store(true)
				_ = request.Reply(true, nil)
			case request.Type == "shell" && notices == nil:
				_ = request.Reply(true, nil)
				s.print(s, welcome(l.who.User, l.conf.State.Overview(l.who), l.publicAddress()))
				notices = l.notices
			case request.Type == "exec":
				_ = request.Reply(true, nil) // or the client would not show why
				s.print(s.Stderr(), "postern runs no commands. Log in without one to see what you may reach.\n")
				s.exit(1)
				return
			default:
				_ = request.Reply(false, nil)
			}
		case notice := <-notices:
			s.print(s.Stderr(), "postern: "+notice+"\n")
		case <-quit:
			s.exit(0)
			return
		case <-ctx.Done():
			l.sayFarewell(s, context.Cause(ctx))
			return
		}
	}
}

func (l *login) sayFarewell(s *session, cause error) {
	if errors.Is(cause, context.Canceled) {
		cause = errDraining
	}
	s.print(s.Stderr(), "postern: "+config.Printable(cause.Error())+"\n")
	select {
	case l.farewell <- struct{}{}:
	default:
	}
}

func (l *login) publicAddress() string {
	if l.conf.PublicAddress != "" {
		return l.conf.PublicAddress
	}
	return l.conn.LocalAddr().String()
}

func (s *session) print(to io.Writer, text string) {
	if s.terminal.Load() {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	_, _ = io.WriteString(to, text)
}

func (s *session) exit(status uint32) {
	_, _ = s.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{status}))
}

// awaitQuit closes quit at Ctrl-C or Ctrl-D. The end of input is no reason to
// quit: ssh -L in a script has none.
func (s *session) awaitQuit(quit chan<- struct{}) {
	input := make([]byte, 256)
	for {
		n, err := s.Read(input)
		if s.terminal.Load() && bytes.ContainsAny(input[:n], "\x03\x04") {
			close(quit)
			return
		}
		if err != nil {
			return
		}
	}
}
