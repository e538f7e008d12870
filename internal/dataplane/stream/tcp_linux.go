package stream

import (
	"time"

	"golang.org/x/sys/unix"
)

// LimitUnsent makes a write wait while the kernel holds this many bytes that it has not sent yet. Those would delay whatever is
// written after them.
func (t TCP) LimitUnsent(bytes int) {
	if t.raw != nil {
		// It fails on a unix socket, which has no such delay.
		_ = t.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, bytes) })
	}
}

// Sending returns zeros if the kernel does not answer.
func (t TCP) Sending() (s Sending) {
	if t.raw != nil {
		_ = t.raw.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				s.Delivered = info.Bytes_acked
				s.BufferLimited = time.Duration(info.Sndbuf_limited+info.Rwnd_limited) * time.Microsecond
				s.MinRoundTrip = time.Duration(info.Min_rtt) * time.Microsecond
			}
		})
	}
	return s
}
