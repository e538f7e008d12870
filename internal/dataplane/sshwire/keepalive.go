package sshwire

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	pingPeriod = 5 * time.Second
	// FailoverTimeout is how long a peer may be silent if another could take its place.
	FailoverTimeout = 15 * time.Second
)

// KeepAlive pings the peer, which keeps NATs open, and closes the connection if nothing at all
// arrives for as long as timeout returns. It returns when the connection has ended, with the reason.
func (t *Transport) KeepAlive(conn ssh.Conn, timeout func() time.Duration) error {
	ended := make(chan struct{})
	var wg sync.WaitGroup
	var awaitingReply atomic.Bool
	wg.Go(func() {
		for pause(pingPeriod, ended) {
			awaitingReply.Store(true)
			_, _, _ = conn.SendRequest(keepalive, true, nil)
			awaitingReply.Store(false)
		}
	})
	// On a slow path the peer's replies and its own pings queue behind its data, so it would hear
	// nothing from us. This tells it that its data is arriving.
	wg.Go(func() {
		for pause(pingPeriod, ended) {
			if awaitingReply.Load() && t.heard.silence() < pingPeriod {
				_, _, _ = conn.SendRequest(keepalive, false, nil)
			}
		}
	})
	var timedOut error
	wg.Go(func() { timedOut = t.closeWhenSilent(timeout, ended) }) // apart from the pings, which block on a dead peer
	err := conn.Wait()
	close(ended)
	wg.Wait()
	if timedOut != nil {
		return timedOut
	}
	return err
}

func (t *Transport) closeWhenSilent(timeout func() time.Duration, ended <-chan struct{}) error {
	for {
		limit := timeout()
		left := limit - t.heard.silence()
		if left <= 0 {
			_ = t.Close()
			return fmt.Errorf("no answer to keepalives for %s", limit)
		}
		if !pause(min(left, FailoverTimeout), ended) { // the timeout may become shorter
			return nil
		}
	}
}

func pause(d time.Duration, ended <-chan struct{}) bool {
	select {
	case <-time.After(d):
		return true
	case <-ended:
		return false
	}
}
