package testbed

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// The device puts a virtio header before each packet. It is written back unchanged, so no checksum is ever computed.
	virtioHeaderSize = 10
	ipv4HeaderSize   = 20
	maxFrameSize     = virtioHeaderSize + distanceMTU
	// At 25 ms, this many packets of full size are 5.9 GB/s.
	queueLength = 1 << 14
	// Reads and writes alternate in batches, so that a burst in one does not hold up the other.
	batchLength = 16
	// longestWait bounds how long an idle line takes to notice that it should stop.
	longestWait = 20 * time.Millisecond
)

// delayLine reads IPv4 packets from a TUN device, and later writes them back with source and destination swapped. So
// a connection to any address that is routed to the device reaches the host itself.
type delayLine struct {
	device int
	delay  time.Duration
	loss   float64
	random *rand.Rand

	queue       [queueLength]delayedFrame // a ring
	first, size int
	spare       [][]byte // a stack, so that few buffers are in use and they stay in the CPU's cache

	delivered, lost, overflowed atomic.Int64
	stopping                    atomic.Bool
	running                     errgroup.Group
}

type delayedFrame struct {
	data []byte
	due  time.Time
}

// startDelayLine makes the device in the network namespace of the calling thread.
func startDelayLine(name string, delay time.Duration, loss float64) (*delayLine, error) {
	device, err := openTUN(name)
	if err != nil {
		return nil, err
	}
	l := &delayLine{device: device, delay: delay, loss: loss, random: rand.New(rand.NewPCG(1, 1))}
	l.running.Go(l.run)
	return l, nil
}

func openTUN(name string) (device int, err error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return 0, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	device, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("opening /dev/net/tun: %w", err)
	}
	err = unix.IoctlIfreq(device, unix.TUNSETIFF, request)
	if err == nil {
		err = unix.IoctlSetInt(device, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM)
	}
	if err != nil {
		return 0, errors.Join(err, unix.Close(device))
	}
	return device, nil
}

func (l *delayLine) stop() error {
	l.stopping.Store(true)
	return errors.Join(l.running.Wait(), unix.Close(l.device))
}

func (l *delayLine) counts() PacketCounts {
	return PacketCounts{Delivered: l.delivered.Load(), Lost: l.lost.Load(), Overflowed: l.overflowed.Load()}
}

func (l *delayLine) run() error {
	defer raiseThreadPriority()()
	for !l.stopping.Load() {
		if err := errors.Join(l.wait(), l.receive(), l.deliver()); err != nil {
			return err
		}
	}
	return nil
}

// raiseThreadPriority keeps busy processes from adding to the delay. Without permission it changes nothing.
func raiseThreadPriority() (restore func()) {
	const callingThread, raisedNice = 0, -15
	runtime.LockOSThread()
	priority, err := unix.Getpriority(unix.PRIO_PROCESS, callingThread)
	if err != nil || unix.Setpriority(unix.PRIO_PROCESS, callingThread, raisedNice) != nil {
		return runtime.UnlockOSThread
	}
	return func() {
		// The system call reports 20 minus the nice value. Lowering a priority needs no permission.
		_ = unix.Setpriority(unix.PRIO_PROCESS, callingThread, 20-priority)
		runtime.UnlockOSThread()
	}
}

// wait returns when a packet has arrived or is due. It uses ppoll because Go's timers can be a millisecond late.
func (l *delayLine) wait() error {
	limit := longestWait
	if l.size > 0 {
		limit = time.Until(l.queue[l.first].due)
	}
	if limit <= 0 {
		return nil
	}
	timeout := unix.NsecToTimespec(limit.Nanoseconds())
	_, err := unix.Ppoll([]unix.PollFd{{Fd: int32(l.device), Events: unix.POLLIN}}, &timeout, nil)
	if errors.Is(err, unix.EINTR) {
		return nil
	}
	return err
}

func (l *delayLine) receive() error {
	due := time.Now().Add(l.delay)
	for range batchLength {
		if len(l.spare) == 0 {
			l.spare = append(l.spare, make([]byte, maxFrameSize))
		}
		top := len(l.spare) - 1
		n, err := unix.Read(l.device, l.spare[top][:maxFrameSize])
		if errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return err
		}
		frame := l.spare[top][:n]
		switch packet := frame[virtioHeaderSize:]; {
		case len(packet) < ipv4HeaderSize || packet[0]>>4 != 4: // the kernel looks for IPv6 routers
		case l.random.Float64() < l.loss:
			l.lost.Add(1)
		case l.size == queueLength:
			l.overflowed.Add(1)
		default:
			source, destination := (*[4]byte)(packet[12:]), (*[4]byte)(packet[16:])
			*source, *destination = *destination, *source
			l.queue[(l.first+l.size)%queueLength] = delayedFrame{frame, due}
			l.size++
			l.spare = l.spare[:top]
		}
	}
	return nil
}

func (l *delayLine) deliver() error {
	now := time.Now()
	for range batchLength {
		frame := l.queue[l.first]
		if l.size == 0 || frame.due.After(now) {
			return nil
		}
		l.delivered.Add(1)
		if _, err := unix.Write(l.device, frame.data); err != nil {
			return err
		}
		l.first = (l.first + 1) % queueLength
		l.size--
		l.spare = append(l.spare, frame.data)
	}
	return nil
}

func congestionOf(conn *net.TCPConn) (Congestion, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return "", err
	}
	var name string
	var failure error
	err = raw.Control(func(fd uintptr) {
		name, failure = unix.GetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION)
	})
	return Congestion(name), errors.Join(err, failure)
}
