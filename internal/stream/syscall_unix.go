//go:build unix

package stream

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// disconnected reports whether the kernel is done with a connection, both ways.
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

// reader takes a chunk only when the socket has something to put in it. It leaves
// the end of the stream to plain.
func (s Socket) reader(plain func() (*chunk, int, error)) func() (*chunk, int, error) {
	socket, ok := s.Conn.(syscall.Conn)
	if !ok {
		return plain
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return plain
	}
	var c *chunk
	var n int
	var failure error
	try := func(fd uintptr) (done bool) {
		c = chunks.Get().(*chunk)
		for n, failure = syscall.Read(int(fd), c[:]); errors.Is(failure, syscall.EINTR); {
			n, failure = syscall.Read(int(fd), c[:])
		}
		if n <= 0 {
			chunks.Put(c)
			c = nil
		}
		return !errors.Is(failure, syscall.EAGAIN)
	}
	return func() (*chunk, int, error) {
		switch err := raw.Read(try); {
		case err != nil:
			return nil, 0, err
		case failure != nil:
			return nil, 0, os.NewSyscallError("read", failure)
		case n == 0:
			return plain()
		}
		return c, n, nil
	}
}
