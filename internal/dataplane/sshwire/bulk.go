package sshwire

// A bulk connection is greeted like any other fast link, and has an SSH login of its own. After that, its SSH connection carries only
// keepalives.

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

// ID returns what both ends call a fast link, and "" for plain SSH.
func (t *Transport) ID() string { return t.id }

// Joins returns the ID of the link that the peer wants to add this connection to, or "".
func (t *Transport) Joins() string {
	for _, word := range strings.Fields(t.peerGreeting) {
		if id, found := strings.CutPrefix(word, joinWord); found && t.fast != nil {
			return id
		}
	}
	return ""
}

// Attach makes bulk a connection of the link, in place of Trust. The peer must have proved on both that it holds the same key.
func (t *Transport) Attach(bulk *Transport) error {
	if bulk.fast == nil {
		return errors.New("the connection is no fast link")
	}
	bulk.liftLoginLimits(t.watched.arrived.Load()) // first, as the peer may send at once
	return t.fast.Attach(bulk.fastConn)
}

// AwaitMissingBulk returns how many more bulk connections the client should open. It returns 0 once ctx has ended, and for plain SSH.
func (t *Transport) AwaitMissingBulk(ctx context.Context) int {
	if t.fast == nil {
		return 0
	}
	return t.fast.AwaitMissing(ctx)
}

// BufferLimited reports whether larger socket buffers would have made a fast link faster recently.
func (t *Transport) BufferLimited() bool { return t.fast != nil && t.fast.BufferLimited() }

// ServeBulk runs a bulk connection until it is closed or silent, or ctx ends.
func (t *Transport) ServeBulk(ctx context.Context, conn ssh.Conn, channels <-chan ssh.NewChannel, requests <-chan *ssh.Request) {
	var wg sync.WaitGroup
	defer wg.Wait()
	defer context.AfterFunc(ctx, func() { _ = t.Close() })()
	wg.Go(func() { ssh.DiscardRequests(requests) })
	wg.Go(func() {
		for channel := range channels {
			_ = channel.Reject(ssh.Prohibited, "a bulk connection has no channels")
		}
	})
	_ = t.KeepAlive(conn, func() time.Duration { return FailoverTimeout }) // the streams that it carried report the loss
}
