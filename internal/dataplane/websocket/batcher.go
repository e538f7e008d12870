package websocket

import (
	"net"
	"sync"
)

var batches = sync.Pool{New: func() any { return new([]byte) }}

// A batcher combines the writes of one message. The library writes a client's message in pieces of 4 KiB,
// and TLS writes each record by itself, which would cost a system call for each.
type batcher struct {
	net.Conn
	mu    sync.Mutex
	batch *[]byte // nil between messages, so that an idle connection holds no buffer
}

// hold makes writes collect until release.
func (b *batcher) hold() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.batch = batches.Get().(*[]byte)
}

func (b *batcher) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.batch == nil {
		return b.Conn.Write(p)
	}
	*b.batch = append(*b.batch, p...)
	return len(p), nil
}

func (b *batcher) release() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, err := b.Conn.Write(*b.batch)
	*b.batch = (*b.batch)[:0]
	batches.Put(b.batch)
	b.batch = nil
	return err
}
