package testbed

import (
	"os"

	"golang.org/x/sys/unix"
)

func unshareNetns() error { return unix.Unshare(unix.CLONE_NEWNET) }

func setNetns(handle *os.File) error { return unix.Setns(int(handle.Fd()), unix.CLONE_NEWNET) }
