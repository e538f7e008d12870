package stream

import (
	"bufio"
	"cmp"
	"io"
	"net"
	"runtime"
	"sync"
	"time"
)

const (
	smallRead, largeRead = 4 << 10, 128 << 10
	batchSize            = 256 << 10
	// What is batched gets this long to leave when the connection is closed.
	flushTimeout = 100 * time.Millisecond
)

// A batch grows as it is used, so that a crowd of small writers holds little.
var batches = sync.Pool{New: func() any { return new([]byte) }}

// A Buffered connection makes few system calls out of many, with no timer: it batches what
// goroutines that are ready to run write, and what is written while a batch is being sent.
type Buffered struct {
	net.Conn
	reader *bufio.Reader
	filled bool // the last read of the connection got all that it asked for

	mu      sync.Mutex
	changed sync.Cond
	batch   *[]byte
	sending bool
	flusher bool // a goroutine is to send the batch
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
	if b.batch == nil {
		b.batch = batches.Get().(*[]byte)
	}
	if *b.batch = append(*b.batch, p...); !b.flusher {
		b.flusher = true
		go b.flushSoon()
	}
	return len(p), nil
}

func (b *Buffered) flushSoon() {
	runtime.Gosched() // to other writers
	b.mu.Lock()
	defer b.mu.Unlock()
	b.flush()
	b.flusher = false
}

// flush is called with b.mu held, and lets go of it meanwhile.
func (b *Buffered) flush() {
	for b.batch != nil || b.sending {
		if b.sending {
			b.changed.Wait()
			continue
		}
		batch, err := b.batch, b.err
		b.batch, b.sending = nil, true
		b.changed.Broadcast()
		b.mu.Unlock()
		if err == nil {
			_, err = b.Conn.Write(*batch)
		}
		*batch = (*batch)[:0]
		batches.Put(batch)
		b.mu.Lock()
		b.sending, b.err = false, cmp.Or(b.err, err)
		b.changed.Broadcast()
	}
}

// Close returns once nothing is being written any more.
func (b *Buffered) Close() error {
	giveUp := time.AfterFunc(flushTimeout, func() { _ = b.Conn.Close() })
	b.mu.Lock()
	b.flush()
	b.err = cmp.Or(b.err, io.ErrClosedPipe)
	b.mu.Unlock()
	giveUp.Stop()
	return b.Conn.Close()
}
