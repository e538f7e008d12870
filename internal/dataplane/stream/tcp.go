package stream

import (
	"net"
	"syscall"
	"time"
)

// A TCP is the kernel's side of a connection. The zero TCP stands for one that has no socket of its own, and does nothing.
type TCP struct{ raw syscall.RawConn }

// TCPOf returns the socket under any layers that wrap it.
func TCPOf(conn net.Conn) TCP {
	switch conn := conn.(type) {
	case syscall.Conn:
		raw, _ := conn.SyscallConn() // nil if it is closed
		return TCP{raw}
	case interface{ NetConn() net.Conn }: // TLS and WebSockets
		return TCPOf(conn.NetConn())
	case netConn:
		if inner, ok := conn.Conn.(net.Conn); ok {
			return TCPOf(inner)
		}
	case interface{ Raw() net.Conn }: // the PROXY protocol
		return TCPOf(conn.Raw())
	}
	return TCP{}
}

// Sending is what the kernel has counted since a connection began.
type Sending struct {
	Delivered uint64 // bytes
	// BufferLimited is how long there was more to send, but no room in the send buffer or in the peer's receive window.
	BufferLimited time.Duration
	MinRoundTrip  time.Duration
}
