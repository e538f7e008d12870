package testbed

import (
	"net"
	"sync"
	"testing"
)

// Relay is a TCP proxy on loopback that stands for the network between two programs, so that a
// test can break it.
type Relay struct {
	// Addr is what to dial in place of the target.
	Addr string

	dial    func() (net.Conn, error)
	workers sync.WaitGroup

	mu       sync.Mutex
	state    relayState
	flows    map[*flow]struct{}
	accepted int
}

type relayState int

const (
	relayPassing relayState = iota
	relayCut
	relayBlackHoled
)

// flow is one relayed connection. Relay.mu guards its fields.
type flow struct {
	ends []net.Conn
	// lost is set for good once the flow meets a black hole, as when a NAT forgets a mapping.
	lost bool
}

// StartRelay relays connections to target until the test ends.
func StartRelay(t testing.TB, target string) *Relay {
	t.Helper()
	return RelayFrom(t, Listen(t, "127.0.0.1:0"), target)
}

// RelayFrom is StartRelay on a given listener, such as one in another network namespace.
func RelayFrom(t testing.TB, listener net.Listener, target string) *Relay {
	return RelayTo(t, listener, func() (net.Conn, error) { return TryDial(target) })
}

// RelayTo is RelayFrom for a target that dial reaches.
func RelayTo(t testing.TB, listener net.Listener, dial func() (net.Conn, error)) *Relay {
	r := &Relay{Addr: listener.Addr().String(), dial: dial, flows: map[*flow]struct{}{}}
	r.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.workers.Go(func() { r.serve(client) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		r.Cut()
		r.workers.Wait()
	})
	return r
}

// Cut closes every connection, and each new one at once, until Restore.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state = relayCut
	for f := range r.flows {
		f.close()
	}
	clear(r.flows)
}

// BlackHole discards all traffic, closing included, and tells neither side. The connections that
// it catches stay silent even after Restore.
func (r *Relay) BlackHole() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state = relayBlackHoled
	for f := range r.flows {
		f.lost = true
	}
}

// Restore lets new connections pass again.
func (r *Relay) Restore() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state = relayPassing
}

// Accepted counts the connections so far, whatever became of them.
func (r *Relay) Accepted() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.accepted
}

func (r *Relay) serve(client net.Conn) {
	server, err := r.dial()
	if err != nil {
		client.Close()
		return
	}
	f := &flow{ends: []net.Conn{client, server}}
	if !r.admit(f) {
		f.close()
		return
	}
	var directions sync.WaitGroup
	directions.Go(func() { r.pump(f, server, client) })
	r.pump(f, client, server)
	directions.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	f.close()
	delete(r.flows, f)
}

func (r *Relay) admit(f *flow) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.accepted++
	if r.state == relayCut {
		return false
	}
	f.lost = r.state == relayBlackHoled
	r.flows[f] = struct{}{}
	return true
}

// pump copies one direction of a flow until src ends, and passes that on as a half-close.
func (r *Relay) pump(f *flow, dst, src net.Conn) {
	buf := make([]byte, 32<<10)
	for {
		n, err := src.Read(buf)
		if r.isLost(f) {
			if err != nil {
				return
			}
			continue
		}
		if _, writeErr := dst.Write(buf[:n]); writeErr != nil {
			src.Close()
			return
		}
		if err != nil {
			_ = dst.(*net.TCPConn).CloseWrite() // fails only if dst is gone already
			return
		}
	}
}

func (r *Relay) isLost(f *flow) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return f.lost
}

func (f *flow) close() {
	for _, end := range f.ends {
		end.Close()
	}
}
