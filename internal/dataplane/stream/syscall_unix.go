//go:build unix

package stream

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// disconnected reports whether the kernel has closed a connection in both directions.
func disconnected(conn *net.TCPConn) bool {
	raw, err := conn.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { _, err = syscall.Getpeername(int(fd)) })
	}
	return err != nil
}

func socketPair() (a, b *net.UnixConn, err error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	a, errA := adoptDescriptor(fds[0])
	b, errB := adoptDescriptor(fds[1])
	if err = errors.Join(errA, errB); err != nil {
		for _, end := range []*net.UnixConn{a, b} {
			if end != nil {
				_ = end.Close()
			}
		}
	}
	return a, b, err
}

func adoptDescriptor(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "socketpair")
	defer file.Close() // the connection has a copy
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}
