//go:build !linux

package stream

import "net"

// Direct returns conn. On Linux it returns a faster equivalent.
func Direct(conn net.Conn) net.Conn { return conn }
