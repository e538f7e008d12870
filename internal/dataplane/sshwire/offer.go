package sshwire

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// While this many refusals wait to be sent, no further request is read from the peer.
const maxPendingRefusals = 16

// An Offer is a stream that the peer wants to open. Call either Accept or Refuse, once.
type Offer struct {
	Request
	Accept func() (stream.Conn, error)
	Refuse func(*stream.Refusal)
}

// A Handler serves the streams that a peer opens.
type Handler struct {
	// Reserve is called before a goroutine is started or a request is read for a stream. It must not
	// block. Unless it refuses, release is called when nothing of the stream is held any more.
	Reserve func() (release func(), refusal *stream.Refusal)
	// Stream returns when the stream has ended.
	Stream func(Offer)
	// Session serves an SSH session channel. If it is nil, they are refused.
	Session func(ssh.NewChannel)
}

// Serve passes the peer's streams to the handler, each on a goroutine of wg, until the connection ends.
func (t *Transport) Serve(wg *sync.WaitGroup, channels <-chan ssh.NewChannel, handler Handler) {
	d := &dispatcher{Handler: handler, wg: wg}
	d.refusals.SetLimit(maxPendingRefusals)
	var fast sync.WaitGroup
	if t.fast != nil {
		fast.Go(func() { t.serveFast(d) })
	}
	for channel := range channels {
		refuse := func(r *stream.Refusal) { _ = channel.Reject(ssh.RejectionReason(r.Code), r.Reason) }
		d.dispatch(refuse, func() { t.serveChannel(d, channel, refuse) })
	}
	fast.Wait()
	_ = d.refusals.Wait()
}

type dispatcher struct {
	Handler
	wg       *sync.WaitGroup
	refusals errgroup.Group
}

// dispatch runs neither function inline, as a full queue of channels freezes an SSH connection.
// That happens only to a peer that is past its limit and does not read the refusals.
func (d *dispatcher) dispatch(refuse func(*stream.Refusal), serve func()) {
	release, refusal := d.Reserve()
	if refusal != nil {
		d.refusals.Go(func() error {
			refuse(refusal)
			return nil
		})
		return
	}
	d.wg.Go(func() {
		defer release()
		serve()
	})
}

func (d *dispatcher) offer(open openMessage, accept func() (stream.Conn, error), refuse func(*stream.Refusal)) {
	request, refusal := decodeRequest(open)
	if refusal != nil {
		refuse(refusal)
		return
	}
	d.Stream(Offer{Request: request, Accept: accept, Refuse: refuse})
}

// serveChannel returns once the peer has closed the channel too, as the SSH library holds it until then.
func (t *Transport) serveChannel(d *dispatcher, offered ssh.NewChannel, refuse func(*stream.Refusal)) {
	if len(offered.ExtraData()) > maxMessageSize { // it would be kept for as long as the channel is
		refuse(&stream.Refusal{Code: stream.Prohibited, Reason: "the request is too long"})
		return
	}
	if offered.ChannelType() == "session" && d.Session != nil {
		d.Session(offered)
		return
	}
	var held sync.WaitGroup
	defer held.Wait()
	accept := func() (stream.Conn, error) {
		channel, requests, err := offered.Accept()
		if err != nil {
			return nil, err
		}
		return t.adopt(&held, channel, requests), nil
	}
	d.offer(openMessage{offered.ChannelType(), offered.ExtraData()}, accept, refuse)
}

// Open opens a stream, and stops waiting for it when ctx ends. A refusal is a *stream.Refusal.
// Only a fast link makes use of early.
//
// An SSH channel is held until the peer has answered the request and closed the channel, which it may
// never do. held counts it for that long, so the caller must wait for held before it releases its quota.
func (t *Transport) Open(ctx context.Context, held *sync.WaitGroup, conn ssh.Conn, request Request, early *stream.Early,
) (stream.Conn, error) {
	if t.fast != nil {
		return t.openFast(ctx, request.encode(), early)
	}
	return t.OpenChannel(ctx, held, conn, request)
}

// OpenChannel is like Open, but uses an SSH channel even on a fast link, whose streams a guest may not open.
func (t *Transport) OpenChannel(ctx context.Context, held *sync.WaitGroup, conn ssh.Conn, request Request) (stream.Conn, error) {
	open := request.encode()
	type result struct {
		conn stream.Conn
		err  error
	}
	opened := make(chan result)
	held.Go(func() {
		channel, requests, err := conn.OpenChannel(open.ChannelType, open.Payload)
		r := result{err: err}
		if refused, ok := errors.AsType[*ssh.OpenChannelError](err); ok {
			r.err = &stream.Refusal{Code: stream.RefusalCode(refused.Reason), Reason: refused.Message}
		} else if err == nil {
			r.conn = t.adopt(held, channel, requests)
		}
		select {
		case opened <- r:
		case <-ctx.Done():
			if err == nil {
				r.conn.Reset()
			}
		}
	})
	select {
	case r := <-opened:
		return r.conn, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
