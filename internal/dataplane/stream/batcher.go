package stream

import (
	"net"
	"sync"
)

// A Batcher combines the writes between Hold and Release. TLS writes each record by itself, and the WebSocket
// library writes a client's message in pieces of 4 KiB, which would cost a system call for each.
type Batcher struct {
	net.Conn
	mu    sync.Mutex
	batch *[]byte // nil unless held, so that an idle connection has no buffer
}

// Hold makes writes collect until Release.
func (b *Batcher) Hold() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.batch = batches.Get().(*[]byte)
}

func (b *Batcher) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.batch == nil {
		return b.Conn.Write(p)
	}
	*b.batch = append(*b.batch, p...)
	return len(p), nil
}

// Release writes what has collected.
func (b *Batcher) Release() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, err := b.Conn.Write(*b.batch)
	*b.batch = (*b.batch)[:0]
	batches.Put(b.batch)
	b.batch = nil
	return err
}
