package testbed

import "golang.org/x/sys/unix"

func leaveNetwork() error { return unix.Unshare(unix.CLONE_NEWNET) }
