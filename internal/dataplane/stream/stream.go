// Package stream carries bytes between two connections. A half-close passes
// through, and anything but a clean end arrives as a reset, so that a truncated
// stream cannot pass for a complete one. It must not import SSH or the access policy.
package stream

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A Conn is one end of a stream.
type Conn interface {
	io.ReadWriteCloser
	// CloseWrite tells the other side that all data has been sent.
	CloseWrite() error
	// Reset closes so that the other side can tell that something went wrong.
	Reset()
	// Gone is closed when the other side will read no more. It is nil if there is
	// no way to know.
	Gone() <-chan struct{}
}

// A Breaker is a Conn that knows when it was reset, even if nobody is reading it.
type Breaker interface {
	Broken() context.Context
}

// A Meter counts the bytes that a stream carries.
type Meter interface {
	Sent(bytes int)     // from the client to the target
	Received(bytes int) // and back
}

// A Permit is asked before each write of a stream.
type Permit interface {
	// Confirm reports whether bytes may still pass. If they may not, the stream is reset.
	Confirm() bool
}

// A side that stops reading often sends its reason first. The other direction stays open this long to deliver it.
const drainTimeout = time.Second

// errCleanEnd is a cause that only Join sets. io.EOF cannot serve, because the
// cause of a caller's context can wrap it, for example when a peer disconnects.
var errCleanEnd = errors.New("the stream ended cleanly")

// Join copies in both directions until both have ended, and closes both connections. It
// returns nil after a clean end. After an error, or when ctx ends, it resets them.
func Join(ctx context.Context, client, target Conn, meter Meter) error {
	return (*Group)(nil).Join(ctx, client, target, meter, nil)
}

// Join is like the package's Join, and counts the stream against the Group's Budget. permit may be nil.
func (g *Group) Join(ctx context.Context, client, target Conn, meter Meter, permit Permit) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	r := &relay{group: g, permit: permit, client: client, target: target, ctx: ctx, abort: abort}
	r.flowing.Store(2)
	for _, conn := range []Conn{client, target} {
		if breaker, ok := conn.(Breaker); ok {
			defer context.AfterFunc(breaker.Broken(), func() { abort(brokenError{context.Cause(breaker.Broken())}) })()
		}
	}
	r.running.Add(1) // for closeBoth
	r.stopWatching = context.AfterFunc(ctx, r.closeBoth)
	r.running.Go(func() { r.carry(client, target, meter.Received) })
	r.carry(target, client, meter.Sent)
	r.running.Wait()
	if errors.Is(context.Cause(ctx), errCleanEnd) {
		return nil
	}
	return context.Cause(ctx)
}

type relay struct {
	group          *Group
	permit         Permit
	client, target Conn

	ctx          context.Context
	abort        context.CancelCauseFunc
	stopWatching func() bool // keeps the end of ctx from calling closeBoth
	running      sync.WaitGroup

	flowing atomic.Int32 // directions that have not ended
	broken  atomic.Bool  // a write failed
}

// end is abort for a caller that may block. It closes the connections itself, which saves a goroutine.
func (r *relay) end(cause error) {
	stopped := r.stopWatching()
	r.abort(cause)
	if stopped {
		r.closeBoth()
	}
}

// closeBoth is called once, after ctx has ended. Any Conn but a Socket can block behind a peer that has stalled,
// and must not delay the other.
func (r *relay) closeBoth() {
	defer r.running.Done()
	end := Conn.Reset
	if errors.Is(context.Cause(r.ctx), errCleanEnd) {
		end = func(conn Conn) { _ = conn.Close() }
	}
	switch {
	case isSocket(r.client):
		end(r.client)
		end(r.target)
	case isSocket(r.target):
		end(r.target)
		end(r.client)
	default:
		r.running.Go(func() { end(r.client) })
		end(r.target)
	}
}

func isSocket(conn Conn) bool {
	_, is := conn.(Socket)
	return is
}

// brokenError hides an error, which may itself be io.EOF, so that it cannot be
// mistaken for a clean end.
type brokenError struct{ cause error }

func (e brokenError) Error() string { return "the stream broke: " + e.cause.Error() }

var errPeerStoppedReading = brokenError{errors.New("one side stopped reading")}

func (r *relay) carry(to, from Conn, count func(int)) {
	writer, done := r.group.watch(to, from, r.abort)
	readErr, writeErr := copyCounting(writer, from, r.permit, count)
	done()
	if writeErr != nil {
		r.broken.Store(true)
	}
	last := r.flowing.Add(-1) == 0
	switch {
	case errors.Is(writeErr, errNotPermitted):
		r.end(brokenError{writeErr})
	case readErr != nil:
		r.end(brokenError{readErr})
	case writeErr != nil && !last:
		select {
		case <-time.After(drainTimeout):
		case <-r.ctx.Done():
		}
		r.end(errPeerStoppedReading)
	case r.broken.Load():
		r.end(errPeerStoppedReading)
	case last:
		if !isSocket(to) { // closing a socket tells the other side the same
			_ = to.CloseWrite()
		}
		r.end(errCleanEnd)
	default:
		_ = to.CloseWrite() // if this fails, so will the other direction
		select {
		case <-from.Gone():
			r.end(errCleanEnd)
		case <-r.ctx.Done():
		}
	}
}

// AsNetConn lets a protocol that needs a net.Conn run over a stream. Deadlines have
// no effect, so close it to interrupt a call.
func AsNetConn(conn Conn) net.Conn {
	if socket, ok := conn.(Socket); ok {
		return socket.Conn
	}
	return netConn{conn}
}

type netConn struct{ Conn }

var tunnelled = &net.UnixAddr{Net: "ssh", Name: "tunnel"}

func (netConn) LocalAddr() net.Addr              { return tunnelled }
func (netConn) RemoteAddr() net.Addr             { return tunnelled }
func (netConn) SetDeadline(time.Time) error      { return nil }
func (netConn) SetReadDeadline(time.Time) error  { return nil }
func (netConn) SetWriteDeadline(time.Time) error { return nil }
