package connect

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/portal/listing"
	"github.com/postern-dev/postern/internal/retry"
)

const (
	answerTimeout  = 30 * time.Second
	maxSignInPorts = 8
)

var errNoAnswer = fmt.Errorf("the gateway did not finish a command within %s", answerTimeout)

// An answer is the result of a built-in command: a listing, or a failure.
type answer struct {
	listing.Listing
	// failure is empty if the command succeeded.
	failure string
	// isGuest is set if it failed because the key is not signed in.
	isGuest     bool
	signInPorts []uint16
}

// ask runs a built-in command. The error is that of the link.
func ask(ctx context.Context, link *sshclient.Link, command, input string) (a answer, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errNoAnswer)
	defer cancel()
	var stdout, stderr boundedBuffer
	status, err := link.Run(ctx, sshclient.Command{Line: command + " -o json", Input: input, Stdout: &stdout, Stderr: &stderr})
	if err != nil {
		return a, cmp.Or(context.Cause(ctx), err)
	}
	if status == 0 {
		err = json.Unmarshal(stdout, &a.Listing)
		return a, err
	}
	var failure struct {
		User, Key, Error string
		SignInPorts      []uint16
	}
	_ = json.Unmarshal(stdout, &failure) // a gateway that lacks the command prints none
	a.failure = cmp.Or(failure.Error, strings.TrimSpace(string(stderr)), "the gateway gave no reason")
	a.isGuest, a.signInPorts = failure.Key != "" && failure.User == "", failure.SignInPorts[:min(len(failure.SignInPorts), maxSignInPorts)]
	return a, nil
}

// isTooOld reports whether the gateway does not have the command.
func (a answer) isTooOld() bool { return strings.HasPrefix(a.failure, "postern runs no commands") }

// prepare signs a new link in if it needs that, opens the ports, and starts to follow the gateway's changes.
func (c *client) prepare(ctx context.Context, link *sshclient.Link) error {
	a, err := c.listSignedIn(ctx, link)
	switch {
	case err != nil:
		return err
	case a.isTooOld() && len(c.Targets) == 0 && c.SOCKSPort == 0 && !c.hasStarted():
		return fmt.Errorf("%s runs an earlier release, which cannot list your targets. Ask its admin to upgrade it, or name them, as in:\n"+
			"postern connect GATEWAY 5432:postgres:5432\nA plain ssh to the gateway shows what you may reach", c.gateway.name)
	case a.failure != "" && !a.isTooOld():
		return fmt.Errorf("%s cannot list your targets: %s", c.gateway.name, a.failure)
	}
	if c.hasStarted() {
		c.out.say("connected again")
		if !a.isTooOld() {
			c.ports.follow(a.Listing)
		}
	} else {
		if err := c.ports.start(a.Listing); err != nil {
			return err
		}
		c.out.say("connected to %s as %s", c.gateway.name, cmp.Or(a.User, c.user))
		c.ports.printTable(a.Listing)
		close(c.started)
	}
	c.watches.Go(func() { c.watch(ctx, link, a.isTooOld()) })
	c.watches.Go(func() { c.reportLoss(ctx, link) })
	return nil
}

// watch applies each change of the listing, and prints the gateway's notices, such as why a stream was cut.
func (c *client) watch(ctx context.Context, link *sshclient.Link, noticesOnly bool) {
	command := sshclient.Command{Stdout: io.Discard, Stderr: &lineWriter{use: func(line []byte) {
		c.out.say("%s", bytes.TrimPrefix(line, []byte("postern: ")))
	}}}
	if !noticesOnly {
		command.Line = "ls --watch -o json"
		command.Stdout = &lineWriter{use: func(line []byte) {
			var now listing.Listing
			if json.Unmarshal(line, &now) == nil && link.Stays() {
				c.ports.follow(now)
			}
		}}
	}
	for backoff := (retry.Backoff{}); link.Stays(); backoff.Wait(ctx) {
		_, _ = link.Run(ctx, command) // reportLoss says why a link has ended
		if ctx.Err() != nil {
			return
		}
	}
}

func (c *client) reportLoss(ctx context.Context, link *sshclient.Link) {
	<-link.Leaves()
	switch {
	case ctx.Err() != nil:
	case errors.Is(link.Err(), sshclient.ErrPeerLeaving):
		c.out.say("the gateway is restarting, so new connections move to another replica")
	default:
		c.out.say("reconnecting: %v", link.Err())
	}
}
