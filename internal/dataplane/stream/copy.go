package stream

import (
	"errors"
	"io"
	"slices"
	"sync"
)

// ChunkSize is the most that a stream copies at once. Together with a frame's header it still
// fits in 128 KiB, which matters because buffer pools round up to a power of two.
const ChunkSize = 128<<10 - 16

// A chunk is held only while there are bytes in it, so that idle streams use little memory.
type chunk = [ChunkSize]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// An Awaiter is a Conn that can wait for bytes without a buffer to put them in.
type Awaiter interface {
	io.Reader
	// Await returns once Read would not block.
	Await()
}

// A chunkReader reads into a chunk, which its caller must return to the pool unless it is nil.
// It calls size only once there is something to read.
type chunkReader interface {
	readChunk(size func() int) (*chunk, int, error)
}

func wholeChunk() int { return ChunkSize }

func readChunk(from io.Reader, size func() int) (*chunk, int, error) {
	c := chunks.Get().(*chunk)
	n, err := from.Read(c[:size()])
	return c, n, err
}

// readerOf returns nil for a Conn that would hold the chunk while it is idle.
func readerOf(from Conn, size func() int) func() (*chunk, int, error) {
	switch from := from.(type) {
	case Socket:
		if lazy, ok := from.io.(chunkReader); ok {
			return func() (*chunk, int, error) {
				c, n, err := lazy.readChunk(size)
				return c, n, from.explainEnd(err)
			}
		}
	case Awaiter:
		return func() (*chunk, int, error) {
			from.Await()
			return readChunk(from, size)
		}
	}
	return nil
}

// copyCounting is like io.Copy, but reports which side failed.
func copyCounting(to io.Writer, from Conn, permit Permit, count func(int)) (readErr, writeErr error) {
	size, asked := wholeChunk, ChunkSize
	if f, budgeted := to.(*flow); budgeted {
		size = func() int { asked = f.group.readSize(); return asked }
	}
	if permit != nil {
		to = permittedWriter{to, permit}
	}
	read := readerOf(from, size)
	if read == nil {
		return copyAdapting(to, from, count)
	}
	for readErr == nil && writeErr == nil {
		var c *chunk
		var n int
		c, n, readErr = read()
		switch {
		case c == nil:
		case asked < ChunkSize: // the write may block for a long time, and must not keep the chunk
			small := slices.Clone(c[:n])
			chunks.Put(c)
			writeErr = pass(to, small, count)
		default:
			writeErr = pass(to, c[:n], count)
			chunks.Put(c)
		}
	}
	return unlessEOF(readErr), writeErr
}

var packets = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// copyAdapting is for a reader that holds its buffer while it blocks. It uses a large buffer
// only for as long as reads would fill the small one.
func copyAdapting(to io.Writer, from Conn, count func(int)) (readErr, writeErr error) {
	small := make([]byte, 2<<10)
	step := func(buffer []byte) (busy bool) {
		var n int
		n, readErr = from.Read(buffer)
		writeErr = pass(to, buffer[:n], count)
		return n >= len(small) && readErr == nil && writeErr == nil
	}
	for readErr == nil && writeErr == nil {
		if step(small) {
			large := packets.Get().(*[32 << 10]byte)
			for busy := true; busy; {
				busy = step(large[:])
			}
			packets.Put(large)
		}
	}
	return unlessEOF(readErr), writeErr
}

var errNotPermitted = errors.New("it lost access")

type permittedWriter struct {
	to     io.Writer
	permit Permit
}

func (w permittedWriter) Write(p []byte) (int, error) {
	if !w.permit.Confirm() {
		return 0, errNotPermitted
	}
	return w.to.Write(p)
}

func pass(to io.Writer, p []byte, count func(int)) error {
	if len(p) == 0 {
		return nil
	}
	n, err := to.Write(p)
	count(n)
	return err
}

func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
