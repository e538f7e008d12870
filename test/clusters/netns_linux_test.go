package clusters

import (
	"fmt"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern-dev/postern/test/testbed"
)

const threadNetns = "/proc/thread-self/ns/net"

// netns is a network namespace. It has no name, so it cannot outlast the test binary.
type netns struct{ handle *os.File }

func newNetns(t *testing.T) netns {
	t.Helper()
	var n netns
	err := withThreadRestored(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			n.handle, err = os.Open(threadNetns)
		}
		return err
	})
	if err != nil {
		testbed.Skip(t, "cannot make a network namespace (see docs/testing.md): %v", err)
	}
	t.Cleanup(func() { n.handle.Close() })
	return n
}

// path names the namespace to other programs.
func (n netns) path() string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.handle.Fd())
}

// inside runs f in the namespace. The sockets that f opens and the processes that it starts stay
// there; goroutines that it starts are outside.
func (n netns) inside(f func()) {
	err := withThreadRestored(func() error {
		err := unix.Setns(int(n.handle.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			f()
		}
		return err
	})
	if err != nil {
		panic(err)
	}
}

// withThreadRestored runs f, which may move its thread to another namespace, and brings the thread back.
// Letting the thread end instead would kill the processes that it ever started.
func withThreadRestored(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNetns)
	if err != nil {
		return err
	}
	defer home.Close()
	goHome := func() error { return unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) }
	if err := goHome(); err != nil { // do not switch without permission to switch back
		return err
	}
	defer func() {
		if err := goHome(); err != nil {
			panic(err)
		}
	}()
	return f()
}
