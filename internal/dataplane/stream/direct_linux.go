package stream

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// A direct socket reads and writes with raw system calls, which bypass Go's scheduler. That is safe because
// the socket is non-blocking. Otherwise the scheduler treats each slow call as blocked, and wakes other
// threads, which costs more than the call itself. BenchmarkOptimisations measures the gain.
type direct struct {
	*net.TCPConn
	raw syscall.RawConn
}

// Direct returns conn, or a faster equivalent.
func Direct(conn net.Conn) net.Conn {
	if tcp, ok := conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			return direct{tcp, raw}
		}
	}
	return conn
}

func transfer(trap, fd uintptr, p []byte) (int, syscall.Errno) {
	for {
		//nolint:gosec // syscall.Read passes its buffer in the same way
		n, _, errno := syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		if errno == 0 {
			return int(n), 0
		} else if errno != syscall.EINTR {
			return 0, errno
		}
	}
}

func (d direct) Read(p []byte) (n int, err error) {
	var errno syscall.Errno
	err = d.raw.Read(func(fd uintptr) bool {
		n, errno = transfer(syscall.SYS_READ, fd, p)
		return errno != syscall.EAGAIN
	})
	return n, readError(n == 0 && len(p) > 0, errno, err)
}

// readChunk takes a chunk only when the socket has something to put in it.
func (d direct) readChunk(size func() int) (c *chunk, n int, err error) {
	var errno syscall.Errno
	err = d.raw.Read(func(fd uintptr) bool {
		c = chunks.Get().(*chunk)
		n, errno = transfer(syscall.SYS_READ, fd, c[:size()])
		if n == 0 {
			chunks.Put(c)
			c = nil
		}
		return errno != syscall.EAGAIN
	})
	return c, n, readError(n == 0, errno, err)
}

func readError(nothing bool, errno syscall.Errno, err error) error {
	switch {
	case err != nil:
		return err
	case errno != 0:
		return os.NewSyscallError("read", errno)
	case nothing:
		return io.EOF
	}
	return nil
}

func (d direct) Write(p []byte) (written int, err error) {
	var errno syscall.Errno
	err = d.raw.Write(func(fd uintptr) bool {
		for written < len(p) {
			var n int
			n, errno = transfer(syscall.SYS_WRITE, fd, p[written:])
			if errno != 0 {
				return errno != syscall.EAGAIN
			}
			written += n
		}
		return true
	})
	if err == nil && errno != 0 {
		err = os.NewSyscallError("write", errno)
	}
	return written, err
}
