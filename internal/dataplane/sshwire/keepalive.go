package sshwire

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/retry"
)

const (
	pingPeriod = 5 * time.Second
	// FailoverTimeout is how long a peer may be silent if another could take its place.
	FailoverTimeout = 15 * time.Second
)

// KeepAlive pings the peer, which keeps NATs open, and closes the connection if nothing at all
// arrives for as long as timeout returns. It returns when the connection has ended, with the reason.
func (t *Transport) KeepAlive(conn ssh.Conn, timeout func() time.Duration) error {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	var awaitingReply atomic.Bool
	wg.Go(func() {
		for retry.Sleep(ctx, pingPeriod) {
			awaitingReply.Store(true)
			_, _, _ = conn.SendRequest(keepalive, true, nil)
			awaitingReply.Store(false)
		}
	})
	// On a slow path the peer's replies and its own pings queue behind its data, so it would receive
	// nothing from this side. These pings need no reply, and show it that its data is arriving.
	wg.Go(func() {
		for retry.Sleep(ctx, pingPeriod) {
			if awaitingReply.Load() && t.watched.silence() < pingPeriod {
				_, _, _ = conn.SendRequest(keepalive, false, nil)
			}
		}
	})
	var timedOut error
	wg.Go(func() { timedOut = t.closeWhenSilent(ctx, timeout) }) // in its own goroutine, because pings block on a dead peer
	err := conn.Wait()
	cancel()
	wg.Wait()
	return cmp.Or(timedOut, err)
}

func (t *Transport) closeWhenSilent(ctx context.Context, timeout func() time.Duration) error {
	for {
		limit := timeout()
		left := limit - t.watched.silence()
		if left <= 0 {
			_ = t.Close()
			return fmt.Errorf("no answer to keepalives for %s", limit)
		}
		if !retry.Sleep(ctx, min(left, FailoverTimeout)) { // the timeout may become shorter
			return nil
		}
	}
}

// SilentFor pings the peer on a goroutine of wg, and reports whether nothing at all arrives within limit. It is false if ctx ends first.
func (t *Transport) SilentFor(ctx context.Context, wg *sync.WaitGroup, conn ssh.Conn, limit time.Duration) bool {
	asked := time.Now()
	wg.Go(func() { _, _, _ = conn.SendRequest(keepalive, true, nil) })
	return retry.Sleep(ctx, limit) && t.watched.silence() >= time.Since(asked)
}
