package sshserver

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/printable"
)

// A session is an SSH session channel. Instead of running a shell, it shows what the user may reach, and
// then whatever is refused or cut, for as long as the client keeps it open.
type session struct {
	ssh.Channel
	terminal bool
}

func (l *login) session(newChannel ssh.NewChannel) {
	ctx := l.admitted.Context()
	channel, requests, err := newChannel.Accept()
	if err != nil {
		return
	}
	var reader sync.WaitGroup
	defer reader.Wait()
	l.sessions.Add(1)
	defer func() {
		l.sessions.Add(-1)
		_ = channel.Close()
		ssh.DiscardRequests(requests)
	}()

	s := &session{Channel: channel}
	var notices <-chan string // nil until the client shows output
	var quit <-chan struct{}  // nil until then too, and without a terminal
	// Input is read from the start, because no budget covers what the SSH library buffers.
	// So it can be seen before the requests that were sent ahead of it.
	typedQuit := make(chan struct{})
	reader.Go(func() { s.readInput(typedQuit) })
	for {
		select {
		case request, open := <-requests:
			if !open {
				return
			}
			switch {
			case request.Type == "pty-req" && notices == nil:
				s.terminal = true
				_ = request.Reply(true, nil)
			case request.Type == "shell" && notices == nil:
				_ = request.Reply(true, nil)
				l.printWelcome(s)
				notices = l.admitted.Notices()
				if s.terminal {
					quit = typedQuit
				}
			case request.Type == "exec":
				_ = request.Reply(true, nil) // otherwise the client would not show the message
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
			l.printEndReason(s, context.Cause(ctx))
			return
		}
	}
}

// printWelcome counts the text towards the user's memory, because it stays buffered until the client reads it.
func (l *login) printWelcome(s *session) {
	gateway := cmp.Or(l.conf.PublicAddress(), l.conn.LocalAddr().String())
	var text string
	l.admitted.WithOverview(func(o access.Overview) { text = welcome(l.admitted.User(), o, gateway) })
	if l.admitted.Buffered(len(text)) == nil {
		s.print(s, text)
	}
	_ = l.admitted.Buffered(-len(text))
}

func (l *login) printEndReason(s *session, cause error) {
	s.print(s.Stderr(), "postern: "+printable.String(cause.Error())+"\n")
	select {
	case l.reasonPrinted <- struct{}{}:
	default:
	}
}

func (s *session) print(to io.Writer, text string) {
	if s.terminal {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	_, _ = io.WriteString(to, text)
}

func (s *session) exit(status uint32) {
	_, _ = s.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{status}))
}

// readInput closes quit at Ctrl-C or Ctrl-D. The end of input does not
// end the session, because ssh -L in a script has no input.
func (s *session) readInput(quit chan<- struct{}) {
	input := make([]byte, 256)
	for {
		n, err := s.Read(input)
		if bytes.ContainsAny(input[:n], "\x03\x04") {
			close(quit)
			_, _ = io.Copy(io.Discard, s)
			return
		}
		if err != nil {
			return
		}
	}
}
