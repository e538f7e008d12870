package audit

import (
	"io"
	"sync"
	"time"
)

// A record that closely follows another waits this long at most, to share a write. So
// much can be lost if the process is killed.
const batchDelay = 5 * time.Millisecond

// A batchWriter writes a line at once, unless it has only just written. A writer that
// lags holds up the gateway: no record is dropped.
type batchWriter struct {
	out io.Writer

	mu      sync.Mutex // held while writing
	pending []byte
	wrote   time.Time
}

func (w *batchWriter) write(line []byte) {
	const most = 32 << 10
	w.mu.Lock()
	defer w.mu.Unlock()
	first := len(w.pending) == 0
	w.pending = append(w.pending, line...)
	if wait := batchDelay - time.Since(w.wrote); wait <= 0 || len(w.pending) > most {
		w.flushLocked()
	} else if first {
		time.AfterFunc(wait, w.flush)
	}
}

func (w *batchWriter) flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flushLocked()
}

func (w *batchWriter) flushLocked() {
	if len(w.pending) > 0 {
		_, _ = w.out.Write(w.pending)
		w.pending, w.wrote = w.pending[:0], time.Now()
	}
}
