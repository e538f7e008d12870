package connect

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/postern-dev/postern/internal/retry"
)

const (
	lookInterval = time.Second
	// A look that comes this long after the last one follows a sleep.
	sleepGap = 3 * time.Second
	// After a sleep or a change of network the link is probably dead, so it gets only this long to answer.
	changeProbe = 2 * time.Second
)

// A machineState is what shows that a link may have died without a word.
type machineState struct {
	wallClock time.Time // the monotonic clock stops during a sleep
	addresses string
}

func lookAtMachine() machineState {
	addresses, _ := net.InterfaceAddrs()
	return machineState{time.Now().Round(0), fmt.Sprint(addresses)}
}

// doubtSince returns nil if nothing has happened since the last look. Otherwise it returns the error for a link that does not answer.
func (now machineState) doubtSince(last machineState) error {
	switch {
	case now.wallClock.Sub(last.wallClock) > sleepGap:
		return errors.New("the gateway does not answer after this machine's sleep")
	case now.addresses != last.addresses:
		return errors.New("the gateway does not answer after a change of network")
	}
	return nil
}

// probeAfterChanges finds a dead link much sooner than its keepalives would.
func (c *client) probeAfterChanges(ctx context.Context) {
	for last := lookAtMachine(); retry.Sleep(ctx, lookInterval); {
		now := lookAtMachine()
		if doubt, link := now.doubtSince(last), c.path.State().Link; doubt != nil && link != nil {
			link.CloseIfSilent(ctx, changeProbe, doubt)
			now.wallClock = time.Now().Round(0)
		}
		last = now
	}
}
