package sshclient

import (
	"context"
	"errors"
	"io"
	"sync"

	"golang.org/x/crypto/ssh"
)

// A Command is one of a gateway's built-in commands. With an empty Line it is the session that a plain ssh opens.
type Command struct {
	Line, Input    string
	Stdout, Stderr io.Writer
}

var errNoStatus = errors.New("the connection ended before the gateway had answered")

// Run runs a command, and returns its exit status. It closes the link if ctx ends first.
func (l *Link) Run(ctx context.Context, command Command) (status uint32, err error) {
	defer context.AfterFunc(ctx, func() { l.Close(context.Cause(ctx)) })()
	channel, requests, err := l.conn.OpenChannel("session", nil)
	if _, refused := errors.AsType[*ssh.OpenChannelError](err); refused {
		return 0, err
	} else if err != nil {
		return 0, errNoStatus
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	defer channel.Close()
	wg.Go(func() { _, _ = io.Copy(command.Stdout, channel) })
	wg.Go(func() { _, _ = io.Copy(command.Stderr, channel.Stderr()) })
	wg.Go(func() { // a failure here shows as a missing status
		if command.Line == "" {
			_, _ = channel.SendRequest("shell", false, nil)
		} else {
			_, _ = channel.SendRequest("exec", false, ssh.Marshal(struct{ Line string }{command.Line}))
		}
		_, _ = io.WriteString(channel, command.Input)
		_ = channel.CloseWrite()
	})
	err = errNoStatus
	var exit struct{ Status uint32 }
	for request := range requests {
		if request.Type == "exit-status" {
			err = ssh.Unmarshal(request.Payload, &exit)
		}
		_ = request.Reply(false, nil)
	}
	return exit.Status, err
}
