package fastlink

import (
	"time"

	pool "github.com/libp2p/go-buffer-pool"
)

// A stream's window is how many bytes the peer may have sent that have not been read.
const minWindow, usualWindow, maxWindow = 256 << 10, 1 << 20, 32 << 20

// largestWindow keeps a single stream from using up the budget, however slow its reader is.
func largestWindow(budget int64) int64 { return max(minWindow, min(maxWindow, budget/4)) }

func firstWindow(budget int64) int64 { return min(usualWindow, largestWindow(budget)) }

// An inbox holds what a stream has received and not yet read. size and credit together never exceed the window.
type inbox struct {
	blocks       [][]byte // of the pool
	offset       int      // into the first block
	size         int64
	waitingSince time.Time // the last read, or the arrival of bytes in an empty inbox

	window int64
	credit int64 // what the peer may still send
	// untilNews is how many bytes must arrive before the peer has had the use of the window's last growth.
	untilNews int64
}

func (b *inbox) add(payload []byte) {
	if b.size == 0 {
		b.waitingSince = time.Now()
	}
	n := int64(len(payload))
	b.size, b.credit, b.untilNews = b.size+n, b.credit-n, b.untilNews-n
	if last := len(b.blocks) - 1; last >= 0 && len(payload) <= cap(b.blocks[last])-len(b.blocks[last]) {
		b.blocks[last] = append(b.blocks[last], payload...)
		pool.Put(payload)
	} else {
		b.blocks = append(b.blocks, payload)
	}
}

func (b *inbox) take(p []byte) (taken int) {
	for taken < len(p) && len(b.blocks) > 0 {
		n := copy(p[taken:], b.blocks[0][b.offset:])
		taken, b.offset = taken+n, b.offset+n
		if b.offset == len(b.blocks[0]) {
			pool.Put(b.blocks[0])
			b.blocks[0] = nil
			b.blocks, b.offset = b.blocks[1:], 0
		}
	}
	b.size -= int64(taken)
	if taken > 0 && b.size > 0 {
		b.waitingSince = time.Now()
	}
	return taken
}

func (b *inbox) drop() { b.blocks, b.offset, b.size = nil, 0, 0 }

// pressed reports whether readers are so far behind that windows must shrink. A stream that is merely
// slow then slows its sender, and does not use up the budget.
func (s *Session) pressed() bool { return s.buffered > s.budget.Bytes/2 }

// returnCredit lets the peer replace the bytes that were read, once they are worth a frame.
func (st *Stream) returnCredit(read int64) {
	b, s := &st.inbox, st.session
	if s.pressed() {
		b.window = max(firstWindow(s.budget.Bytes), b.window-read)
	}
	if free := b.window - b.size - b.credit; free >= b.window/8 && st.err == nil && !st.ended {
		b.credit += free
		st.post(s.main, kindCredit, uint32(free))
	}
}

// widenWindow doubles the window of a stream whose sender has to wait although its reader keeps up.
func (st *Stream) widenWindow() {
	b, s := &st.inbox, st.session
	if b.untilNews > 0 || b.size > b.window/4 || s.pressed() {
		return
	}
	b.window, b.untilNews = min(2*b.window, largestWindow(s.budget.Bytes)), b.credit+1
	st.returnCredit(0)
}
