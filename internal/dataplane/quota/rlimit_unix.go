//go:build unix

package quota

import (
	"math"
	"syscall"
)

// ProcessDescriptorLimit returns how many file descriptors the process may have now.
func ProcessDescriptorLimit() int64 {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return math.MaxInt32
	}
	return int64(min(limit.Cur, math.MaxInt32))
}
