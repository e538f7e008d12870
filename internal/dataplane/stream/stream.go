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
	r := relay{group: g, permit: permit, abort: abort, aborted: ctx.Done()}
	r.flowing.Store(2)
	for _, conn := range []Conn{client, target} {
		if breaker, ok := conn.(Breaker); ok {
			defer context.AfterFunc(breaker.Broken(), func() { abort(brokenError{context.Cause(breaker.Broken())}) })()
		}
	}
	var wg sync.WaitGroup
	wg.Add(1)
	context.AfterFunc(ctx, func() {
		defer wg.Done()
		end := Conn.Reset
		if errors.Is(context.Cause(ctx), errCleanEnd) {
			end = func(conn Conn) { _ = conn.Close() }
		}
		for _, conn := range []Conn{client, target} {
			if _, neverBlocks := conn.(Socket); neverBlocks {
				end(conn)
			} else { // in a goroutine, because it can block behind a peer that has stalled
				wg.Go(func() { end(conn) })
			}
		}
	})
	wg.Go(func() { r.carry(client, target, meter.Received) })
	r.carry(target, client, meter.Sent)
	wg.Wait()
	if errors.Is(context.Cause(ctx), errCleanEnd) {
		return nil
	}
	return context.Cause(ctx)
}

type relay struct {
	group   *Group
	permit  Permit
	abort   context.CancelCauseFunc
	aborted <-chan struct{}
	flowing atomic.Int32 // directions that have not ended
	broken  atomic.Bool  // a write failed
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
		r.abort(brokenError{writeErr})
	case readErr != nil:
		r.abort(brokenError{readErr})
	case writeErr != nil && !last:
		select {
		case <-time.After(drainTimeout):
		case <-r.aborted:
		}
		r.abort(errPeerStoppedReading)
	case r.broken.Load():
		r.abort(errPeerStoppedReading)
	case last:
		_ = to.CloseWrite()
		r.abort(errCleanEnd)
	default:
		_ = to.CloseWrite() // if this fails, so will the other direction
		select {
		case <-from.Gone():
			r.abort(errCleanEnd)
		case <-r.aborted:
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
