package sshserver

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/printable"
)

// A session is an SSH session channel. Instead of running a shell, it shows what the user may reach, and
// then whatever is refused or cut, for as long as the client keeps it open.
type session struct {
	ssh.Channel
	terminal bool

	input      []byte // the start of standard input; complete once inputEnded is closed
	inputEnded chan struct{}
}

const (
	// maxInput is more than any command accepts, so that it can tell that its input is too long.
	maxInput     = 20 << 10
	inputTimeout = 30 * time.Second
)

func (l *login) session(newChannel ssh.NewChannel) {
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

	s := &session{Channel: channel, inputEnded: make(chan struct{})}
	started := false             // the client has asked for a shell
	var notices <-chan string    // nil until then, and for a guest
	var promoted <-chan struct{} // set instead for a guest
	var quit <-chan struct{}     // nil without a terminal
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
			case request.Type == "pty-req" && !started:
				s.terminal = true
				_ = request.Reply(true, nil)
			case request.Type == "shell" && !started:
				_ = request.Reply(true, nil)
				started = true
				notices, promoted = l.greet(s)
				if s.terminal {
					quit = typedQuit
				}
			case request.Type == "exec":
				_ = request.Reply(true, nil) // otherwise the client would not show the message
				l.runCommand(s, request.Payload, requests, typedQuit)
				return
			default:
				_ = request.Reply(false, nil)
			}
		case notice := <-notices:
			s.print(s.Stderr(), "postern: "+notice+"\n")
		case <-promoted:
			notices, promoted = l.greet(s)
		case <-quit:
			s.exit(0)
			return
		case <-l.ctx.Done():
			l.printEndReason(s, context.Cause(l.ctx))
			return
		}
	}
}

// greet prints what the client may do. For a user it returns the login's notices, and for a guest the signal to greet it again.
func (l *login) greet(s *session) (notices <-chan string, promoted <-chan struct{}) {
	admitted, _ := l.user()
	if admitted == nil {
		s.print(s, l.visit().Welcome())
		return nil, l.guest.promoted
	}
	var text string
	admitted.InTurn(func() { text = welcome(admitted.User(), admitted.Overview(), l.gatewayAddress()) })
	_ = l.whileBuffered(len(text), func() { s.print(s, text) }) // past the limit, the login ends
	return admitted.Notices(), nil
}

// runCommand runs a built-in command, and returns once the client has received its result and closed the session.
func (l *login) runCommand(s *session, payload []byte, requests <-chan *ssh.Request, typedQuit <-chan struct{}) {
	l.commands.RLock()
	defer l.commands.RUnlock()
	ctx, cancel := context.WithCancelCause(l.ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() {
		ssh.DiscardRequests(requests) // a full queue would freeze the connection
		cancel(errInterrupted)
	})
	watching.Go(func() { cancel(l.awaitInterrupt(ctx, s, typedQuit)) })
	defer s.Close()

	show := func(stdout, stderr string) {
		_ = l.whileBuffered(len(stdout)+len(stderr), func() { // past the limit, the login ends
			s.print(s, stdout)
			s.print(s.Stderr(), stderr)
		})
	}
	result := Result{Status: 1, Stderr: "postern runs no commands. Log in without one to see what you may reach.\n"}
	var exec struct{ Line string }
	if l.visit != nil && ssh.Unmarshal(payload, &exec) == nil && l.ctx.Err() == nil {
		command := Command{Line: exec.Line, Terminal: s.terminal, Input: func() string { return s.awaitInput(ctx) }, Print: show}
		if builtIn, known := l.visit().Run(ctx, command); known {
			result = builtIn
		} else {
			result.Stderr += "For those that are built in, run help.\n"
		}
	}
	show(result.Stdout, result.Stderr)
	s.exit(result.Status)
}

var errInterrupted = errors.New("the command was interrupted")

// awaitInterrupt returns why a command should stop waiting. One that waits must not hold up a shutdown.
func (l *login) awaitInterrupt(ctx context.Context, s *session, typedQuit <-chan struct{}) error {
	if !s.terminal {
		typedQuit = nil
	}
	select {
	case <-typedQuit:
	case <-ctx.Done():
	case <-l.conf.Broker.Stopped():
		return broker.ErrShuttingDown
	}
	return errInterrupted
}

// awaitInput returns "" if standard input does not end in time.
func (s *session) awaitInput(ctx context.Context) string {
	hint := time.After(time.Second)
	for timeout := time.After(inputTimeout); ; {
		select {
		case <-s.inputEnded:
			return string(s.input)
		case <-hint:
			s.print(s.Stderr(), "postern: waiting for a job's token on standard input. A person signs in by running ssh without a command.\n")
		case <-timeout:
			return ""
		case <-ctx.Done():
			return ""
		}
	}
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

// readInput keeps the start of standard input for a command, and closes quit at Ctrl-C or Ctrl-D. The end of input does not end the
// session, because ssh -L in a script has no input.
func (s *session) readInput(quit chan<- struct{}) {
	closeQuit, endInput := sync.OnceFunc(func() { close(quit) }), sync.OnceFunc(func() { close(s.inputEnded) })
	defer endInput()
	chunk := make([]byte, 256)
	for {
		n, err := s.Read(chunk)
		if bytes.ContainsAny(chunk[:n], "\x03\x04") {
			closeQuit()
		}
		if len(s.input) < maxInput {
			s.input = append(s.input, chunk[:n]...)
		} else {
			endInput()
		}
		if err != nil {
			return
		}
	}
}
