package stream

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"time"
)

// Early sends a client's first bytes together with the request to open its stream,
// which saves a round trip. They are kept, in case the request is refused. Use it
// from one goroutine at a time; a nil *Early sends nothing.
type Early struct {
	client Socket
	held   []byte
	sent   bool  // they were sent, and the stream was not refused
	err    error // from reading them
}

// NewEarly returns an Early that has read nothing yet.
func NewEarly(client Socket) *Early { return &Early{client: client} }

// During writes the client's first bytes to w, if they arrive before answer returns.
// They may have reached the target, unless answer reports that the stream was refused.
func (e *Early) During(w io.Writer, answer func() (refused bool)) {
	if e == nil {
		answer()
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if e.held == nil && e.err == nil {
			e.read()
		}
		e.sent = e.held != nil
		if e.sent {
			_, _ = w.Write(e.held) // if this fails, so does the stream
		}
	}()
	refused := answer()
	select {
	case <-done:
	default:
		_ = e.client.SetReadDeadline(time.Unix(1, 0))
		<-done
		_ = e.client.SetReadDeadline(time.Time{})
	}
	e.sent = e.sent && !refused
}

func (e *Early) read() {
	read := readerOf(e.client, wholeChunk)
	if read == nil {
		read = func() (*chunk, int, error) { return readChunk(e.client, wholeChunk) }
	}
	c, n, err := read()
	if c != nil {
		if n > 0 {
			e.held = slices.Clone(c[:n])
		}
		chunks.Put(c)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		e.err = unlessEOF(err) // a later read returns EOF again, but would not return a reset again
	}
}

// Spent reports whether bytes may have reached a target, so that no other may be tried.
func (e *Early) Spent() bool { return e != nil && e.sent }

// Finish writes the first bytes to target, unless they were sent with the request. If that fails, it resets both sides.
func (e *Early) Finish(target Conn, meter Meter) (err error) {
	if e == nil {
		return nil
	}
	if e.sent {
		meter.Sent(len(e.held))
	} else {
		err = pass(target, e.held, meter.Sent)
	}
	e.held = nil
	err = cmp.Or(err, e.err)
	if err != nil {
		e.client.Reset()
		target.Reset()
		return brokenError{err}
	}
	return nil
}
