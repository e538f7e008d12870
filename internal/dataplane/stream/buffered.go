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
	// The last batch gets this long to be sent when the connection is closed.
	flushTimeout = 100 * time.Millisecond
)

// A batch grows as it is used, so that many small writers use little memory.
var batches = sync.Pool{New: func() any { return new([]byte) }}

// A Buffered connection combines small reads and writes into fewer system calls, with no timer. It batches what
// goroutines that are ready to run write, and what is written while a batch is being sent.
type Buffered struct {
	net.Conn
	reader *bufio.Reader
	filled bool // the last read of the connection got all that it asked for

	mu       sync.Mutex
	changed  sync.Cond
	batch    *[]byte
	flushing bool // a goroutine is sending batches
	err      error
}

// NewBuffered wraps a connection. Its buffers stay small until it carries bulk data.
func NewBuffered(conn net.Conn) *Buffered {
	b := &Buffered{Conn: conn}
	b.reader, b.changed.L = bufio.NewReaderSize((*filler)(b), smallRead), &b.mu
	return b
}

// A filler is the source of the read buffer.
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
	*b.batch = append(*b.batch, p...)
	if !b.flushing {
		b.flushing = true
		go b.flush()
	}
	return len(p), nil
}

func (b *Buffered) flush() {
	runtime.Gosched() // lets other writers add to the batch
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.batch != nil {
		batch, err := b.batch, b.err
		b.batch = nil
		b.changed.Broadcast()
		b.mu.Unlock()
		if err == nil {
			_, err = b.Conn.Write(*batch)
		}
		*batch = (*batch)[:0]
		batches.Put(batch)
		b.mu.Lock()
		b.err = cmp.Or(b.err, err)
	}
	b.flushing = false
	b.changed.Broadcast()
}

// WithoutBatching returns the connection with only its reads buffered, once the last batch has been sent.
func (b *Buffered) WithoutBatching() net.Conn {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.flushing {
		b.changed.Wait()
	}
	return unbatched{b}
}

type unbatched struct{ *Buffered }

func (u unbatched) Write(p []byte) (int, error) { return u.Conn.Write(p) }

// Close returns once nothing is being written any more.
func (b *Buffered) Close() error {
	giveUp := time.AfterFunc(flushTimeout, func() { _ = b.Conn.Close() })
	b.mu.Lock()
	for b.flushing {
		b.changed.Wait()
	}
	b.err = cmp.Or(b.err, io.ErrClosedPipe)
	b.mu.Unlock()
	giveUp.Stop()
	return b.Conn.Close()
}
