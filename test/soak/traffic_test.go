package soak

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/test/testbed"
)

// A stream is a row of blocks, each echoed before the next is sent. A block starts with a checksum
// of all the stream's blocks so far, and then says whether it is the last. Both ends read and write
// on one goroutine: the kernel tells of a reset only once, and a concurrent read would see a clean end.
const (
	blockSize = 40_000 // more than an SSH packet
	lastFlag  = 4      // the offset
)

// pace keeps the load bounded.
const pace = 20 * time.Millisecond

var (
	errCorrupt   = errors.New("a byte is wrong")
	errTruncated = errors.New("a truncated stream ended as if complete")
)

func readBlock(from io.Reader, block []byte) error {
	_, err := io.ReadFull(from, block)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errTruncated
	}
	return err
}

func readEnd(from io.Reader) error {
	rest, err := io.ReadAll(from)
	if len(rest) > 0 {
		return errCorrupt
	}
	return err
}

// startChecker starts the far end of every route, and returns its address.
func startChecker(t *testing.T) string {
	return testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), func(conn net.Conn) error {
		err := checkAndEcho(conn)
		if errors.Is(err, errCorrupt) || errors.Is(err, errTruncated) {
			t.Errorf("at the target: %v", err)
		}
		if err != nil {
			reset(conn)
		}
		return err
	}).Addr
}

func checkAndEcho(conn net.Conn) error {
	var sum uint32
	for block := make([]byte, blockSize); block[lastFlag] == 0; {
		if err := readBlock(conn, block); err != nil {
			return err
		}
		if sum = crc32.Update(sum, crc32.IEEETable, block[lastFlag:]); sum != binary.BigEndian.Uint32(block) {
			return errCorrupt
		}
		if _, err := conn.Write(block); err != nil {
			return err
		}
	}
	return readEnd(conn)
}

func reset(conn net.Conn) {
	_ = conn.(*net.TCPConn).SetLinger(0) // fails only if it is closed already
	conn.Close()
}

// A route is one way to the checker.
type route struct {
	name string
	// open also returns a function that aborts the stream, so that the far end does not see a normal end.
	open func() (conn net.Conn, abort func(), err error)
	// tellsResets is false for the Go SSH client, to which every end looks clean.
	tellsResets bool

	complete, broken, endlessBlocks atomic.Int64
}

func tcpRoute(name, addr string) *route {
	return &route{name: name, tellsResets: true, open: func() (net.Conn, func(), error) {
		conn, err := testbed.TryDial(addr)
		return conn, func() { reset(conn) }, err
	}}
}

func sshRoute(name, addr string, config *ssh.ClientConfig, target string) *route {
	return &route{name: name, open: func() (net.Conn, func(), error) { return dialThrough(addr, config, target) }}
}

func dialThrough(addr string, config *ssh.ClientConfig, target string) (conn net.Conn, logOut func(), err error) {
	client, err := ssh.Dial("tcp", addr, config)
	if err != nil {
		return nil, nil, err
	}
	if conn, err = client.Dial("tcp", target); err != nil {
		client.Close()
		return nil, nil, err
	}
	return conn, func() { client.Close() }, nil
}

func (r *route) carryShortStreams(ctx context.Context, t *testing.T, random *rand.Rand) {
	for pause(ctx, 5*pace) {
		r.judge(t, r.carry(ctx, random.Uint64(), 1+random.IntN(8), new(atomic.Int64)))
	}
}

// carryEndlessStreams keeps a stream open, so that every fault has one to truncate.
func (r *route) carryEndlessStreams(ctx context.Context, t *testing.T) {
	for content := *seed; pause(ctx, 5*pace); content++ {
		before := r.endlessBlocks.Load()
		r.judge(t, r.carry(ctx, content, math.MaxInt, &r.endlessBlocks))
		if r.endlessBlocks.Load() > before {
			r.broken.Add(1)
		}
	}
}

func (r *route) judge(t *testing.T, err error) {
	if err == nil {
		r.complete.Add(1)
	} else if errors.Is(err, errCorrupt) || errors.Is(err, errTruncated) && r.tellsResets {
		t.Errorf("%s: %v", r.name, err)
	}
}

func (r *route) carry(ctx context.Context, content uint64, blocks int, echoed *atomic.Int64) error {
	conn, abort, err := r.open()
	if err != nil {
		return err
	}
	defer abort()
	defer context.AfterFunc(ctx, abort)()
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], content)
	source, block, echo := rand.NewChaCha8(key), make([]byte, blockSize), make([]byte, blockSize)
	var sum uint32
	for i := range blocks {
		_, _ = source.Read(block[lastFlag+1:]) // never fails
		if i == blocks-1 {
			block[lastFlag] = 1
		}
		sum = crc32.Update(sum, crc32.IEEETable, block[lastFlag:])
		binary.BigEndian.PutUint32(block, sum)
		if _, err = conn.Write(block); err == nil {
			err = readBlock(conn, echo)
		}
		if err == nil && !bytes.Equal(block, echo) {
			err = errCorrupt
		}
		if err != nil {
			return fmt.Errorf("block %d: %w", i, err)
		}
		echoed.Add(1)
		pause(ctx, pace)
	}
	if err := conn.(interface{ CloseWrite() error }).CloseWrite(); err != nil {
		return err
	}
	return readEnd(conn)
}

// pause reports whether to go on.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
	return ctx.Err() == nil
}
