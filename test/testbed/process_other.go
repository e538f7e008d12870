//go:build !linux

package testbed

import "syscall"

// dieWithParent does nothing, as only Linux offers it.
func dieWithParent(*syscall.SysProcAttr) {}
