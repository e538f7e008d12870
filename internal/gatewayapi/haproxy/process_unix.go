//go:build unix

package haproxy

import (
	"os"
	"syscall"
)

func signalReload(master *os.Process) error { return master.Signal(syscall.SIGUSR2) }
func signalDrain(master *os.Process) error  { return master.Signal(syscall.SIGUSR1) }
func killGroup(master *os.Process)          { _ = syscall.Kill(-master.Pid, syscall.SIGKILL) }

// descriptorRoom returns how many connections the file descriptor limit allows. HAProxy refuses to start with more.
func descriptorRoom() int {
	const reserve = 512
	limit := syscall.Rlimit{Max: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return max(64, (int(min(limit.Max, 1<<30))-reserve)/2-reserve)
}
