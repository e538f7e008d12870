package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern-dev/postern/test/testbed"
)

var clients = flag.Int("clients", 8, "how many clients make connections or round trips at once")

// load is what clients do for one turn.
type load struct {
	name string
	run  func(turn) (figures, error)
}

var (
	upload      = load{"upload", func(t turn) (figures, error) { return t.bulk(1, t.upload) }}
	upload8     = load{"8-streams", func(t turn) (figures, error) { return t.bulk(8, t.upload) }}
	download    = load{"download", func(t turn) (figures, error) { return t.bulk(1, t.download) }}
	download8   = load{"8-downloads", func(t turn) (figures, error) { return t.bulk(8, t.download) }}
	cold        = load{"cold", turn.cold}
	connections = load{"connections", turn.connections}
	roundTrips  = load{"round-trips", turn.roundTrips}
	firstReply  = load{"first-reply", turn.firstReply}
	besideBulk  = load{"beside-bulk", turn.besideBulk}
	besideBulk8 = load{"beside-8-streams", turn.besideBulk8}
)

// turn is a contender as a load sees it.
type turn struct {
	site
	addr           string
	pids           []int
	warmUp, length time.Duration
}

// rates are for each second of a turn.
type rates struct{ count, cpuSeconds float64 }

// watch runs n clients, and sees how fast count grows after the warm-up, during a call of meanwhile.
// It then stops the clients and waits for them, so that nothing spills into the next turn.
func (t turn) watch(count *atomic.Int64, n int, client func(context.Context) error, meanwhile func() error) (rates, error) {
	ctx, stop := context.WithCancel(t.b.Context())
	var running errgroup.Group
	for range n {
		running.Go(func() error { return client(ctx) })
	}
	time.Sleep(t.warmUp)
	cpu, counted, began := cpuSeconds(t.pids), count.Load(), time.Now()
	err := meanwhile()
	counted, seconds := count.Load()-counted, time.Since(began).Seconds()
	cpu = cpuSeconds(t.pids) - cpu
	stop()
	return rates{float64(counted) / seconds, cpu / seconds}, errors.Join(err, running.Wait())
}

func (t turn) waitTurn() error {
	time.Sleep(t.length)
	return nil
}

// timeTurn calls attempt, at least once, until the turn is over.
func (t turn) timeTurn(attempt func() (time.Duration, error)) (samples, error) {
	var times samples
	for began := time.Now(); len(times) == 0 || time.Since(began) < t.length; {
		took, err := attempt()
		if err != nil {
			return nil, err
		}
		times = append(times, took)
		time.Sleep(time.Millisecond) // a probe, not a load of its own
	}
	return times, nil
}

func (t turn) bulk(streams int, client func(context.Context) error) (figures, error) {
	rate, err := t.watch(&t.backend.received, streams, client, t.waitTurn)
	result := figures{"MB/s": rate.count / 1e6}
	if rate.cpuSeconds > 0 {
		result["cpu-s/GB"] = rate.cpuSeconds / (rate.count / 1e9)
	}
	return result, err
}

func (t turn) upload(ctx context.Context) error {
	return t.transfer(ctx, askSink, func(conn *net.TCPConn) error {
		if err := flood(ctx, conn); err != nil {
			return err
		}
		return discard(conn, &t.backend.received) // the backend closes once it has everything
	})
}

func (t turn) download(ctx context.Context) error {
	return t.transfer(ctx, askSource, func(conn *net.TCPConn) error {
		defer context.AfterFunc(ctx, func() { _ = conn.CloseWrite() })() // a failure shows in discard
		if err := discard(conn, &t.backend.received); err != nil || ctx.Err() != nil {
			return err
		}
		return io.ErrUnexpectedEOF
	})
}

// transfer runs move on a new connection. Over distance, it resets the connection when ctx ends: what is buffered could
// take longer to arrive than the turn itself, and the contender is not used again.
func (t turn) transfer(ctx context.Context, ask byte, move func(*net.TCPConn) error) error {
	conn, err := t.open(t.addr, ask)
	if err != nil {
		return err
	}
	defer conn.Close()
	if t.distance == nil {
		return move(conn)
	}
	if err := conn.SetLinger(0); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := move(conn); ctx.Err() == nil {
		return err
	}
	return nil
}

// cold starts eight uploads at once with no warm-up, and times them until the backend has read all of them.
func (t turn) cold() (figures, error) {
	const streams, size = 8, 32 << 20
	var running errgroup.Group
	before, began := t.backend.received.Load(), time.Now()
	for range streams {
		running.Go(func() error { return t.uploadExactly(size) })
	}
	if err := running.Wait(); err != nil {
		return nil, err
	}
	seconds := time.Since(began).Seconds()
	if received := t.backend.received.Load() - before; received != streams*size {
		return nil, fmt.Errorf("the backend received %d bytes of %d", received, streams*size)
	}
	return figures{"MB/s": streams * size / seconds / 1e6}, nil
}

func (t turn) uploadExactly(size int) error {
	conn, err := t.open(t.addr, askSink)
	if err != nil {
		return err
	}
	defer conn.Close()
	for chunk := range size / len(payload) {
		if _, err := conn.Write(payload); err != nil {
			return fmt.Errorf("after %d bytes: %w", chunk*len(payload), err)
		}
	}
	if err := conn.CloseWrite(); err != nil {
		return err
	}
	return discard(conn, &t.backend.received)
}

func (t turn) connections() (figures, error) {
	var done atomic.Int64
	rate, err := t.watch(&done, *clients, func(ctx context.Context) error {
		for ; ctx.Err() == nil; done.Add(1) {
			if _, err := t.request(t.addr); err != nil {
				return err
			}
		}
		return nil
	}, t.waitTurn)
	return figures{"conns/s": rate.count}, err
}

func (t turn) roundTrips() (figures, error) {
	var done atomic.Int64
	rate, err := t.watch(&done, *clients, func(ctx context.Context) error {
		conn, err := t.open(t.addr, askEcho)
		if err != nil {
			return err
		}
		defer conn.Close()
		for message := make([]byte, messageSize); ctx.Err() == nil; done.Add(1) {
			if _, err := ping(conn, message); err != nil {
				return err
			}
		}
		return nil
	}, t.waitTurn)
	return figures{"trips/s": rate.count}, err
}

func (t turn) firstReply() (figures, error) {
	t.length = *turnTime // there is no slow start to wait for
	times, err := t.timeTurn(func() (time.Duration, error) { return t.request(t.addr) })
	if err != nil {
		return nil, err
	}
	return figures{"rtts": t.inRoundTrips(times, 50)}, nil
}

func (t turn) inRoundTrips(times samples, percentile int) float64 {
	return times.percentile(percentile) / (t.rtt.Seconds() * 1000)
}

func (t turn) besideBulk() (figures, error) {
	times, rate, err := t.pingBeside(1)
	if err != nil {
		return nil, err
	}
	return figures{"p50-ms": times.percentile(50), "p99-ms": times.percentile(99), "MB/s": rate.count / 1e6}, nil
}

// besideBulk8 reports the 90th percentile, as a turn over distance has at most 30 samples.
func (t turn) besideBulk8() (figures, error) {
	times, rate, err := t.pingBeside(8)
	if err != nil {
		return nil, err
	}
	return figures{"p50-rtts": t.inRoundTrips(times, 50), "p90-rtts": t.inRoundTrips(times, 90), "MB/s": rate.count / 1e6}, nil
}

// pingBeside times the round trips of a small stream that was established before the uploads began.
func (t turn) pingBeside(uploads int) (times samples, rate rates, err error) {
	conn, err := t.open(t.addr, askEcho)
	if err != nil {
		return nil, rates{}, err
	}
	defer conn.Close()
	message := make([]byte, messageSize)
	if _, err := ping(conn, message); err != nil {
		return nil, rates{}, err
	}
	rate, err = t.watch(&t.backend.received, uploads, t.upload, func() (err error) {
		times, err = t.timeTurn(func() (time.Duration, error) { return ping(conn, message) })
		return err
	})
	return times, rate, err
}

// open connects inside the site's network namespace, which only the benchmark's own goroutine has entered.
func (s site) open(addr string, ask byte) (conn *net.TCPConn, err error) {
	if s.distance == nil {
		return open(addr, ask)
	}
	s.distance.Inside(func() { conn, err = open(addr, ask) })
	return conn, err
}

// open connects, and sends the first message.
func open(addr string, ask byte) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: testbed.Patience, KeepAlive: -1}
	conn, err := dialer.DialContext(context.Background(), "tcp", addr)
	if err != nil {
		return nil, err
	}
	message := [messageSize]byte{ask}
	err = conn.SetDeadline(time.Now().Add(*warmUp + distantTurnFactor**turnTime + 2*testbed.Patience))
	if err == nil {
		_, err = conn.Write(message[:])
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// request returns how long a new connection waited for its reply. It does not wait for the backend's
// close, which OpenSSH may hold back for a delayed ACK.
func (s site) request(addr string) (time.Duration, error) {
	began := time.Now()
	conn, err := s.open(addr, askReply)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	_, err = io.ReadFull(conn, make([]byte, messageSize))
	return time.Since(began), err
}

func ping(conn net.Conn, message []byte) (time.Duration, error) {
	began := time.Now()
	if _, err := conn.Write(message); err != nil {
		return 0, err
	}
	_, err := io.ReadFull(conn, message)
	return time.Since(began), err
}
