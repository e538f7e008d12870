package testbed

import "syscall"

// dieWithParent covers a test binary that panics or times out, and so runs no clean-ups.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
