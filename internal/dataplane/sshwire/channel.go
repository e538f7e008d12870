package sshwire

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"golang.org/x/crypto/ssh"
)

// The errors of a channel that did not end cleanly.
var (
	errReset    = errors.New("reset by the other side")
	errLinkLost = errors.New("the SSH connection ended")
)

// A Channel is an SSH channel as one end of a stream.
type Channel struct {
	ssh.Channel
	transport *Transport
	reset     atomic.Bool   // by either side
	catchUp   chan struct{} // see answer
	gone      chan struct{}

	dropped chan struct{} // closed once this side has reset it
	drop    sync.Once
	reading sync.Mutex // allows one reader, because the library wakes only one at the end of the channel
}

// adopt wraps a channel of the connection over t. A goroutine of wg answers its
// requests until the channel has closed on both sides.
func (t *Transport) adopt(wg *sync.WaitGroup, channel ssh.Channel, requests <-chan *ssh.Request) *Channel {
	c := &Channel{Channel: channel, transport: t, catchUp: make(chan struct{}), gone: make(chan struct{}), dropped: make(chan struct{})}
	t.channels.Add(1)
	wg.Go(func() {
		c.answer(wg, requests)
		t.update(func() { t.channels.Add(-1) })
		close(c.gone)
	})
	return c
}

// answer handles requests. It sends on catchUp only between two of them, and
// only when none is queued.
func (c *Channel) answer(wg *sync.WaitGroup, requests <-chan *ssh.Request) {
	dropped := c.dropped
	for {
		catchUp := c.catchUp
		if len(requests) > 0 {
			catchUp = nil
		}
		select {
		case catchUp <- struct{}{}:
		case <-dropped:
			dropped = nil
			wg.Go(c.discard)
		case request, open := <-requests:
			if !open {
				return
			}
			if request.Type == resetRequest {
				c.reset.Store(true)
			}
			_ = request.Reply(false, nil)
		}
	}
}

// discard frees what the peer sends until it has seen the reset, which may take a busy peer
// seconds. As the channel is closed, reading grants it no more window.
func (c *Channel) discard() {
	c.reading.Lock()
	defer c.reading.Unlock()
	// io.Copy holds a large buffer while it waits, and usually nothing comes.
	if _, err := c.Channel.Read(make([]byte, 1)); err == nil {
		_, _ = io.Copy(io.Discard, c.Channel)
	}
}

// Read returns io.EOF only if the peer really ended the stream.
func (c *Channel) Read(p []byte) (int, error) {
	select {
	case <-c.dropped:
		return 0, errReset
	default:
	}
	c.reading.Lock()
	n, err := c.Channel.Read(p)
	c.reading.Unlock()
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	// The library queues a reset request before it reports the end. answer may have started its
	// first send on catchUp before that, but its second send follows every queued request.
	for range 2 {
		select {
		case <-c.catchUp:
		case <-c.gone:
		}
	}
	switch {
	case c.reset.Load():
		return n, errReset
	case !c.transport.connected():
		return n, errLinkLost
	}
	return n, io.EOF
}

// Reset implements stream.Conn.
func (c *Channel) Reset() {
	c.reset.Store(true)
	_, _ = c.SendRequest(resetRequest, false, nil)
	_ = c.Close()
	c.drop.Do(func() { close(c.dropped) })
}

// Holds implements stream.Holder. The library does not report what it has buffered, so this is its whole window.
func (c *Channel) Holds() int64 { return 2 << 20 }

// Gone implements stream.Conn.
func (c *Channel) Gone() <-chan struct{} { return c.gone }
