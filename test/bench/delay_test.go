package bench

import (
	"net"
	"sync"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// A relay holds up to 64 MiB in each direction, which at 25 ms allows 2.6 GB/s.
const slabSize, slabsInFlight = 1 << 20, 64

// slab takes many reads, one after another, so that a small read costs little memory.
type slab [slabSize]byte

var slabs = sync.Pool{New: func() any { return new(slab) }}

// parcel is one read on its way.
type parcel struct {
	data  []byte
	due   time.Time
	spent *slab // set in the last parcel of a slab
}

// startDelay returns the address of a relay to target that delays each direction. It does not delay
// TCP's own handshake.
func startDelay(b *testing.B, target string, delay time.Duration) string {
	return serve(b, func(near *net.TCPConn) {
		conn, err := testbed.TryDial(target)
		if err != nil {
			return
		}
		far := conn.(*net.TCPConn)
		defer far.Close()
		var back sync.WaitGroup
		back.Go(func() { copyLate(near, far, delay) })
		copyLate(far, near, delay)
		back.Wait()
	})
}

func copyLate(dst, src *net.TCPConn, delay time.Duration) {
	parcels, inFlight := make(chan parcel, 1<<13), make(chan struct{}, slabsInFlight)
	var reader sync.WaitGroup
	defer reader.Wait()
	reader.Go(func() {
		defer close(parcels)
		for err := error(nil); err == nil; {
			inFlight <- struct{}{}
			current := slabs.Get().(*slab)
			for free := current[:]; len(free) > 0 && err == nil; {
				var n int
				n, err = src.Read(free)
				p := parcel{data: free[:n], due: time.Now().Add(delay)}
				if free = free[n:]; len(free) == 0 || err != nil {
					p.spent = current
				}
				parcels <- p
			}
		}
	})
	for p := range parcels {
		time.Sleep(time.Until(p.due))
		if _, err := dst.Write(p.data); err != nil {
			src.Close() // ends the reader
		}
		if p.spent != nil {
			slabs.Put(p.spent)
			<-inFlight
		}
	}
	_ = dst.CloseWrite() // fails only if dst is gone
}
