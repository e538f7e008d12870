package broker

import (
	"iter"
	"runtime"
)

// deepStacks lends large stacks to calls that need one only briefly. A decision needs about 16 KiB. On a stream's own goroutine, the
// stack would be copied several times as it grew, and would stay large while the stream is open. BenchmarkOptimisations measures the gain.
type deepStacks struct{ idle chan *deepStack }

// A deepStack is a coroutine, because switching to one does not involve the scheduler.
type deepStack struct {
	work   func()
	resume func() (struct{}, bool)
	stop   func()
}

func newDeepStacks() deepStacks { return deepStacks{make(chan *deepStack, 2*runtime.GOMAXPROCS(0))} }

// run calls work. It never waits for another call: if no stack is idle, it makes one.
func (d deepStacks) run(work func()) {
	var s *deepStack
	select {
	case s = <-d.idle:
	default:
		s = newDeepStack()
	}
	s.work = work
	s.resume()
	s.work = nil
	select {
	case d.idle <- s:
	default:
		s.stop()
	}
}

func newDeepStack() *deepStack {
	s := &deepStack{}
	s.resume, s.stop = iter.Pull(func(suspend func(struct{}) bool) {
		for resumed := true; resumed; resumed = suspend(struct{}{}) {
			s.work()
		}
	})
	return s
}

// close ends the coroutines. Call it after the last run has returned.
func (d deepStacks) close() {
	for range len(d.idle) {
		(<-d.idle).stop()
	}
}
