// Package logwriter writes log lines without ever making the caller wait, so that an output that is
// blocked, full or closed cannot delay enforcement. It imports nothing of postern.
package logwriter

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
	"time"
)

const (
	// A backlog is written in pieces of about this size, so that a slow output does not count as blocked.
	batchSize = 32 << 10
	// A write that has not returned after this long counts as blocked.
	blockedAfter = 2 * time.Second
	// A write that failed is repeated after this long.
	retryDelay = 100 * time.Millisecond
	// Close waits this long at most.
	closeTimeout = time.Second
)

var errBlocked = fmt.Errorf("a write has been blocked for more than %s", blockedAfter)

// Config configures a Writer.
type Config struct {
	Out io.Writer
	// Capacity is how many bytes may be queued. Lines that do not fit are dropped.
	Capacity int
	// Dropped is called for each line that is dropped. It must not block.
	Dropped func()
	// CaughtUp is called with the number of dropped lines once the queue is empty again. It may write.
	CaughtUp func(dropped int)
}

// A Writer queues lines and writes them in order, in the background. A write that fails is repeated
// from the byte at which it failed. A Writer is safe for use from any goroutine.
type Writer struct {
	conf Config

	mu           sync.Mutex // guards the fields below; never held while writing
	queue        bytes.Buffer
	draining     chan struct{} // closed when the goroutine that writes ends; nil while there is none
	writingSince time.Time     // zero between writes
	failure      error         // of the last write
	dropped      int           // since the last call of CaughtUp
	closed       bool
	written      int64         // bytes, since the start
	progress     chan struct{} // closed after the next write; nil while nobody waits for that
}

// New returns a Writer. Call Close before the process exits.
func New(conf Config) *Writer { return &Writer{conf: conf} }

// Write queues one whole line, or drops it if the queue is full. It never blocks and never fails.
func (w *Writer) Write(line []byte) (int, error) {
	w.WriteWithin(w.conf.Capacity, line)
	return len(line), nil
}

// WriteWithin is Write with a smaller capacity, for lines that must leave room for more important ones. It reports whether the
// line was queued.
func (w *Writer) WriteWithin(capacity int, line []byte) bool {
	w.mu.Lock()
	if w.closed || w.queue.Len()+len(line) > capacity {
		w.dropped++
		w.mu.Unlock()
		w.conf.Dropped()
		return false
	}
	defer w.mu.Unlock()
	w.queue.Write(line)
	if w.draining == nil {
		w.draining = make(chan struct{})
		go w.drain(w.nextBatch(nil))
	}
	return true
}

// Flush waits until the lines that are queued now have been written, or ctx ends.
func (w *Writer) Flush(ctx context.Context) error {
	w.mu.Lock()
	for end := w.written + int64(w.queue.Len()); w.written < end; w.mu.Lock() {
		if w.progress == nil {
			w.progress = make(chan struct{})
		}
		progress := w.progress
		w.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	w.mu.Unlock()
	return nil
}

// Status returns how many bytes are queued, and an error while the output fails or is blocked.
func (w *Writer) Status() (queued int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.writingSince.IsZero() && time.Since(w.writingSince) > blockedAfter {
		return w.queue.Len(), errBlocked
	}
	return w.queue.Len(), w.failure
}

// Close waits briefly for the queue to be written, and then gives up on the rest. A blocked write cannot
// be interrupted, so its goroutine may outlive Close; it writes nothing further.
func (w *Writer) Close() {
	w.mu.Lock()
	draining := w.draining
	w.mu.Unlock()
	if _, err := w.Status(); draining != nil && err == nil {
		select {
		case <-draining:
		case <-time.After(closeTimeout):
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
}

// drain writes batches until the queue is empty.
func (w *Writer) drain(batch []byte) {
	for len(batch) > 0 {
		written, err := w.conf.Out.Write(batch)
		dropped := w.wrote(written, err)
		if dropped > 0 {
			w.conf.CaughtUp(dropped)
		}
		if err != nil {
			time.Sleep(retryDelay)
		}
		w.mu.Lock()
		batch = w.nextBatch(batch)
		w.mu.Unlock()
	}
}

// wrote records the result of a write. If that emptied the queue, it returns how many lines were dropped before.
func (w *Writer) wrote(written int, err error) (dropped int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue.Next(written)
	w.written += int64(written)
	if w.progress != nil {
		close(w.progress)
		w.progress = nil
	}
	w.writingSince, w.failure = time.Time{}, err
	if w.queue.Len() == 0 {
		dropped, w.dropped = w.dropped, 0
	}
	return dropped
}

// nextBatch copies whole lines from the head of the queue. If it returns none, draining has ended.
func (w *Writer) nextBatch(reuse []byte) []byte {
	if w.queue.Len() == 0 || w.closed {
		w.queue = bytes.Buffer{} // frees the memory of a backlog
		close(w.draining)
		w.draining = nil
		return nil
	}
	batch := w.queue.Bytes()
	if len(batch) > batchSize {
		batch = batch[:batchSize+bytes.IndexByte(batch[batchSize:], '\n')+1]
	}
	w.writingSince = time.Now()
	return append(reuse[:0], batch...)
}
