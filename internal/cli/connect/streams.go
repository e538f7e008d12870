package connect

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/retry"
)

const (
	// A new connection waits this long for a link. That covers finding a dead one and replacing it.
	linkWait = 15 * time.Second
	// A link is probed when the gateway has not answered a request for a stream after slowAnswer. A short
	// outage must not cost the streams that are open, so the probe is more patient than after a sleep.
	slowAnswer, slowAnswerProbe = time.Second, 5 * time.Second
)

var errSilent = errors.New("the gateway has stopped answering")

// serve carries a local connection. Unless that ends cleanly, it is reset.
func (c *client) serve(ctx context.Context, local localConn) {
	var held sync.WaitGroup
	defer held.Wait()
	defer context.AfterFunc(ctx, local.Reset)()
	target, isSOCKS := local.target, local.target == address.Address{}
	var err error
	if isSOCKS {
		if target, err = readSOCKSRequest(local); err != nil {
			c.out.say("SOCKS: %v", err)
			_ = local.Close()
			return
		}
	}
	if target == portal {
		defer c.ports.pages.begin()()
		defer context.AfterFunc(c.ports.accepting, local.Reset)() // an open page must not delay the exit
	}
	remote, alive, err := c.dial(ctx, &held, target)
	if err != nil && ctx.Err() == nil {
		c.out.say("cannot reach %s: %s", target, reasonOf(err, target))
	}
	if isSOCKS {
		replySOCKS(local, socksCodeOf(err))
	}
	switch {
	case err == nil:
		// A stream that waits on a stalled reader would not otherwise notice that its link was lost.
		ctx, end := context.WithCancel(ctx)
		defer end()
		defer context.AfterFunc(alive, end)()
		_ = stream.Join(ctx, local.Socket, remote, noMeter{}) // the gateway's notice says why it was cut
	case isSOCKS:
		_ = local.Close() // a reset could overtake the reply
	default:
		local.Reset()
	}
}

func reasonOf(err error, target address.Address) string {
	if refusal, ok := errors.AsType[*stream.Refusal](err); ok {
		return strings.TrimPrefix(refusal.Reason, target.String()+": ")
	}
	return err.Error()
}

// dial opens a stream, and returns a context that ends with its link. It sends none of the client's
// bytes ahead, so it can always try again on the next link.
func (c *client) dial(ctx context.Context, held *sync.WaitGroup, target address.Address) (stream.Conn, context.Context, error) {
	if guest := c.guest.Load(); guest != nil && target == portal {
		conn, err := guest.DialAsGuest(ctx, held, target)
		return conn, context.Background(), err
	}
	giveUp := time.After(linkWait)
	for {
		state := c.path.State()
		err := state.Err
		if state.Link != nil {
			waiting, answered := context.WithCancel(ctx)
			held.Go(func() {
				if retry.Sleep(waiting, slowAnswer) {
					state.Link.CloseIfSilent(waiting, slowAnswerProbe, errSilent)
				}
			})
			var conn stream.Conn
			conn, err = state.Link.Dial(ctx, held, target, nil)
			answered()
			refusal, isRefused := errors.AsType[*stream.Refusal](err)
			if err == nil || isRefused && !strings.HasSuffix(refusal.Reason, shuttingDown) {
				return conn, state.Link.Alive(), err
			}
		}
		select {
		case <-state.Changed:
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		case <-giveUp:
			if c.guest.Load() != nil {
				return nil, nil, errors.New("you are not signed in")
			}
			return nil, nil, fmt.Errorf("waited %s for the gateway: %w", linkWait, err)
		}
	}
}

type noMeter struct{}

func (noMeter) Sent(int)     {}
func (noMeter) Received(int) {}
