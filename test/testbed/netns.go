package testbed

import (
	"fmt"
	"os"
	"runtime"
	"testing"
)

const threadNetns = "/proc/thread-self/ns/net"

// Netns is a network namespace. It has no name, so it cannot outlast the test binary.
type Netns struct{ handle *os.File }

// NewNetns skips the test if it may not make one.
func NewNetns(t testing.TB) Netns {
	t.Helper()
	var handle *os.File
	restore, err := moveThread(unshareNetns)
	if err == nil {
		handle, err = os.Open(threadNetns)
		restore()
	}
	if err != nil {
		Skip(t, "cannot make a network namespace (see docs/testing.md): %v", err)
	}
	t.Cleanup(func() { handle.Close() })
	return Netns{handle}
}

// Path names the namespace to other programs.
func (n Netns) Path() string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.handle.Fd())
}

// Inside runs f in the namespace. The sockets that f opens and the processes that it starts stay
// there; goroutines that it starts are outside.
func (n Netns) Inside(f func()) {
	if err := n.try(func() error { f(); return nil }); err != nil {
		panic(err)
	}
}

// Enter is Inside for the rest of the test, so that StartGateway, Dial and the like work in the namespace. Call it from
// the test's own goroutine. Subtests and other goroutines stay outside.
func (n Netns) Enter(t testing.TB) {
	t.Helper()
	restore, err := moveThread(n.join)
	must(t, err)
	t.Cleanup(restore)
}

// try is Inside for a call that can fail, or that may come after the test has ended.
func (n Netns) try(f func() error) error {
	restore, err := moveThread(n.join)
	if err != nil {
		return err
	}
	defer restore()
	return f()
}

func (n Netns) join() error { return setNetns(n.handle) }

// moveThread locks the goroutine to its thread and calls move, which puts the thread in another namespace. restore
// undoes both. Letting the thread end instead would kill the processes that it ever started.
func moveThread(move func() error) (restore func(), err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNetns)
	if err != nil {
		return nil, err
	}
	err = setNetns(home) // do not switch without permission to switch back
	if err == nil {
		err = move()
	}
	if err != nil {
		home.Close()
		return nil, err
	}
	runtime.LockOSThread() // locks are counted, so this one outlasts the call
	return func() {
		defer home.Close()
		if err := setNetns(home); err != nil {
			panic(err)
		}
		runtime.UnlockOSThread()
	}, nil
}
