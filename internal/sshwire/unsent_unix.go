//go:build linux || darwin

package sshwire

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// limitUnsent keeps the kernel from queueing megabytes of one stream ahead of the
// others on a slow path. It does not limit what is in flight.
func limitUnsent(conn net.Conn) {
	const most = 256 << 10
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, most) })
		}
	}
}
