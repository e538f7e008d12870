package testbed

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func unshareNetns() error { return unix.Unshare(unix.CLONE_NEWNET) }

// setNetns holds the descriptor during the call, because a relay may still dial while the test's cleanup closes the handle.
func setNetns(handle *os.File) error {
	raw, err := handle.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = unix.Setns(int(fd), unix.CLONE_NEWNET) })
	return errors.Join(closed, err)
}
