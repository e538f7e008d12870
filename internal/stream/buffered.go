package stream

import (
	"bufio"
	"cmp"
	"io"
	"net"
	"sync"
	"time"
)

const (
	smallRead, largeRead = 4 << 10, 128 << 10
	// Writes from this size on are part of a flow, or of a packet that was cut in two.
	batchFrom = 4 << 10
	batchSize = 256 << 10
	// What is batched gets this long to leave when the connection is closed.
	flushTimeout = 100 * time.Millisecond
)

var batches = sync.Pool{New: func() any { return new(make([]byte, 0, batchSize)) }}

// A Buffered connection makes few system calls out of many, and delays nothing: it
// batches only what is written while an earlier write is under way.
type Buffered struct {
	net.Conn
	reader *bufio.Reader
	filled bool // the last read of the connection got all that it asked for

	mu      sync.Mutex
	changed sync.Cond
	batch   *[]byte
	writing bool
	err     error
}

// NewBuffered wraps a connection. Its buffers stay small until it carries a flow.
func NewBuffered(conn net.Conn) *Buffered {
	b := &Buffered{Conn: conn}
	b.reader, b.changed.L = bufio.NewReaderSize((*filler)(b), smallRead), &b.mu
	return b
}

type filler Buffered

func (f *filler) Read(p []byte) (int, error) {
	n, err := f.Conn.Read(p)
	f.filled = n == len(p)
	return n, err
}

// Peek returns the next bytes, at most 4 KiB, and leaves them to be read.
func (b *Buffered) Peek(n int) ([]byte, error) { return b.reader.Peek(n) }

func (b *Buffered) Read(p []byte) (int, error) {
	if b.filled && b.reader.Size() == smallRead && b.reader.Buffered() == 0 {
		b.reader = bufio.NewReaderSize((*filler)(b), largeRead)
	}
	return b.reader.Read(p)
}

func (b *Buffered) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.err == nil && b.batch != nil && len(*b.batch)+len(p) > batchSize {
		b.changed.Wait()
	}
	if b.err != nil {
		return 0, b.err
	}
	if !b.writing && len(p) < batchFrom {
		b.writing = true
		b.send(p)
		if b.writing = b.batch != nil; b.writing {
			go b.flush()
		}
		b.changed.Broadcast()
		return len(p), b.err
	}
	if b.batch == nil {
		b.batch = batches.Get().(*[]byte)
	}
	if *b.batch = append(*b.batch, p...); !b.writing {
		b.writing = true
		go b.flush()
	}
	return len(p), nil
}

// send is called with b.mu held, and lets go of it meanwhile.
func (b *Buffered) send(p []byte) {
	b.mu.Unlock()
	_, err := b.Conn.Write(p)
	b.mu.Lock()
	b.err = cmp.Or(b.err, err)
}

func (b *Buffered) flush() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.batch != nil {
		batch := b.batch
		b.batch = nil
		if b.changed.Broadcast(); b.err == nil {
			b.send(*batch)
		}
		*batch = (*batch)[:0]
		batches.Put(batch)
	}
	b.writing = false
	b.changed.Broadcast()
}

// Close returns once nothing is being written any more.
func (b *Buffered) Close() error {
	giveUp := time.AfterFunc(flushTimeout, func() { _ = b.Conn.Close() })
	b.mu.Lock()
	for b.writing {
		b.changed.Wait()
	}
	b.err = cmp.Or(b.err, io.ErrClosedPipe)
	b.mu.Unlock()
	giveUp.Stop()
	return b.Conn.Close()
}
