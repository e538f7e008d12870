package sshclient

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/printable"
	"github.com/postern-dev/postern/internal/retry"
)

// A load balancer may send a bulk connection to a replica that does not have the link, so a failure is tried again. The
// wait grows while no attempt succeeds, as the link works without.
const firstBulkWait, longestBulkWait = 20 * time.Millisecond, 30 * time.Second

// addBulk opens bulk connections whenever the link needs them, for as long as it stays. conf accepts only the link's own host key.
func (l *Link) addBulk(via Path, conf ssh.ClientConfig) {
	wait := firstBulkWait
	for {
		missing := l.transport.AwaitMissingBulk(l.staying)
		if missing == 0 {
			return
		}
		var attempts sync.WaitGroup
		var joined, refused atomic.Bool
		for range missing {
			attempts.Go(func() {
				err := l.join(via, conf)
				if err == nil {
					joined.Store(true)
					return
				}
				if isLoginRefusal(err) {
					refused.Store(true)
				}
				l.pool.conf.Log.V(1).Info("no bulk connection", "peer", l.route.String(), "cause", printable.String(err.Error()))
			})
		}
		attempts.Wait()
		if refused.Load() { // the peer audits each refusal
			wait = longestBulkWait
		} else if joined.Load() {
			wait = firstBulkWait
		}
		retry.Sleep(l.staying, wait)
		wait = min(wait*3/2, longestBulkWait)
	}
}

var errNotFast = errors.New("the peer offers no fast link")

// join opens one bulk connection along the link's own path. It stays until it is idle or the link ends.
func (l *Link) join(via Path, conf ssh.ClientConfig) error {
	ctx, cancel := withHandshakeTimeout(l.staying)
	defer cancel()
	conn, _, err := via.dial(ctx, &l.pool.wg, l.hop().Address, nil)
	if err != nil {
		return err
	}
	raw := stream.AsNetConn(conn)
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	options := l.pool.conf.Links
	options.Join = l.transport.ID()
	bulk, err := sshwire.Greet(raw, true, options)
	if err == nil && !bulk.Fast() {
		err = errNotFast
	}
	if err != nil {
		_ = raw.Close()
		return err
	}
	conf.Config, conf.ClientVersion = bulk.Algorithms, bulk.Version
	sshConn, channels, requests, err := ssh.NewClientConn(bulk, l.hop().Address.String(), &conf)
	if err != nil {
		return err
	}
	l.pool.wg.Go(func() { bulk.ServeBulk(l.alive, sshConn, channels, requests) })
	if err = l.transport.Attach(bulk); err != nil {
		_ = bulk.Close()
	}
	return err
}
