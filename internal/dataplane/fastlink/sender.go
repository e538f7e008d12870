package fastlink

import (
	"context"
	"io"
	"runtime"
	"sync"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

const (
	// A frame with at most this many bytes is queued, and goes ahead of larger ones that wait for the connection.
	smallPayload = 8 << 10
	// Once this much is queued, small frames wait too. The control stream has more room, so that streams cannot hold it up.
	maxQueuedData, maxQueuedControl = 1 << 20, 2 << 20
	// Frames with no payload never wait. Only a peer that causes them without reading them can make the queue this long.
	maxQueued = 4 << 20
	// The kernel holds at most this many bytes that it has not sent, as no small frame can overtake those.
	maxUnsent = 128 << 10
)

var errNotReading = protocolError("it sends requests and does not read the answers")

// A sender writes the frames of one connection. Frames of one caller keep their order.
type sender struct {
	encrypted io.Writer
	batcher   *stream.Batcher // under encrypted
	alive     context.Context
	fail      func(error)

	wire  chan struct{} // a lock on encrypted and spare, which serves those who wait in order
	spare []byte
	wake  chan struct{}

	mu    sync.Mutex
	queue []byte
}

func newSender(alive context.Context, fail func(error), encrypted io.Writer, batcher *stream.Batcher) *sender {
	return &sender{
		encrypted: encrypted, batcher: batcher, alive: alive, fail: fail, wire: make(chan struct{}, 1), wake: make(chan struct{}, 1),
	}
}

// post sends a frame that has no payload. It never blocks.
func (s *sender) post(h header) {
	if !s.enqueue(h, nil, maxQueued) {
		s.fail(errNotReading)
	}
}

// send returns once the payload may be used again. ctx ends only the wait for the connection.
func (s *sender) send(ctx context.Context, h header, payload []byte) error {
	limit := maxQueuedData
	if h.kind == kindControl {
		limit = maxQueuedControl
	}
	if len(payload) <= smallPayload && s.enqueue(h, payload, limit) {
		return context.Cause(s.alive)
	}
	select {
	case s.wire <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-s.wire }()
	return s.write(h.appendTo(s.takeQueue()), payload)
}

func (s *sender) enqueue(h header, payload []byte, limit int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) > limit {
		return false
	}
	if len(s.queue) == 0 {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
	s.queue = append(h.appendTo(s.queue), payload...)
	return true
}

// run writes the queue until the connection ends.
func (s *sender) run() {
	for {
		select {
		case <-s.wake:
		case <-s.alive.Done():
			return
		}
		runtime.Gosched() // lets the goroutines that are ready to run add their frames to the same system call
		s.wire <- struct{}{}
		_ = s.write(s.takeQueue(), nil) // an error has ended the connection
		<-s.wire
	}
}

// takeQueue is called with the wire held.
func (s *sender) takeQueue() (taken []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken, s.queue, s.spare = s.queue, s.spare, nil
	return taken
}

// write is called with the wire held.
func (s *sender) write(frames, payload []byte) error {
	const largestKept = 32 << 10
	if cap(frames) <= largestKept {
		s.spare = frames[:0]
	}
	if len(frames) == 0 {
		return nil
	}
	s.batcher.Hold()
	_, err := s.encrypted.Write(frames)
	if err == nil && len(payload) > 0 {
		_, err = s.encrypted.Write(payload)
	}
	if failure := s.batcher.Release(); err == nil {
		err = failure
	}
	if err != nil {
		s.fail(lost(err))
	}
	return context.Cause(s.alive)
}
