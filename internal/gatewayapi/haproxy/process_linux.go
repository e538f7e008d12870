package haproxy

import "syscall"

// ownGroup also makes HAProxy exit when this process ends for any reason.
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
}
