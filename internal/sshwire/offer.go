package sshwire

import (
	"context"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/stream"
)

// An Offer is a stream that the peer wants to open, on either kind of link. Answer it once.
type Offer interface {
	ChannelType() string
	ExtraData() []byte
	Take() (stream.Conn, error)
	Reject(ssh.RejectionReason, string) error
}

// A ChannelOffer is an Offer over SSH itself.
type ChannelOffer struct {
	ssh.NewChannel
	transport *Transport
	wg        *sync.WaitGroup
}

// Take implements Offer.
func (o ChannelOffer) Take() (stream.Conn, error) {
	channel, requests, err := o.Accept()
	if err != nil {
		return nil, err
	}
	return o.transport.adopt(o.wg, channel, requests), nil
}

// Serve hands each offer to serve, on a goroutine of wg, until the connection ends.
// It never serves inline: a full queue of channels freezes the connection.
func (t *Transport) Serve(wg *sync.WaitGroup, channels <-chan ssh.NewChannel, serve func(Offer)) {
	if t.fast != nil {
		wg.Go(func() { t.serveFast(wg, serve) })
	}
	for channel := range channels {
		wg.Go(func() { serve(ChannelOffer{channel, t, wg}) })
	}
}

// Open opens a stream, and stops waiting for it when ctx ends. A refusal is an
// *ssh.OpenChannelError. Only a fast link makes use of early.
func (t *Transport) Open(ctx context.Context, wg *sync.WaitGroup, conn ssh.Conn, channelType string, payload []byte, early *stream.Early) (stream.Conn, error) {
	if t.fast != nil {
		return t.openFast(ctx, openMessage{channelType, payload}, early)
	}
	type result struct {
		conn stream.Conn
		err  error
	}
	opened := make(chan result)
	wg.Go(func() {
		channel, requests, err := conn.OpenChannel(channelType, payload)
		r := result{err: err}
		if err == nil {
			r.conn = t.adopt(wg, channel, requests)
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
