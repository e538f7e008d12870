package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/portal/listing"
	"github.com/postern-dev/postern/internal/retry"
)

// portal is the target at which a gateway serves its own pages.
var portal = address.Address{Host: "postern", Port: 80}

const takenPortInterval = 2 * time.Second

// ports are the local listeners. They stay open whatever happens to the link.
type ports struct {
	out         *output
	serve       func(localConn)
	followsAll  bool           // no target was named, except perhaps the portal
	mustOpen    bool           // a port that is taken at the start is an error
	connections sync.WaitGroup // and the goroutines that accept them
	pages       pageUse
	accepting   context.Context // ends at close
	stop        context.CancelFunc

	mu       sync.Mutex
	forwards []*port
	signIns  []*port
}

// A port leads to one target.
type port struct {
	number    uint16
	target    address.Address // zero for SOCKS
	listed    bool            // it lasts only while the listing has its target
	listeners []net.Listener  // nil unless it is open
}

// A localConn is a connection that a port has accepted.
type localConn struct {
	stream.Socket
	target address.Address // zero for SOCKS
}

func newPorts(o Options, out *output) (*ports, error) {
	p := &ports{out: out, followsAll: true, mustOpen: len(o.Command) > 0, pages: pageUse{served: make(chan struct{}, 1)}}
	p.accepting, p.stop = context.WithCancel(context.Background())
	for _, text := range o.Targets {
		number, target, err := parseForward(text)
		if err != nil {
			return nil, err
		}
		p.forwards = append(p.forwards, &port{number: number, target: target})
		p.followsAll = p.followsAll && target == portal
	}
	if o.SOCKSPort != 0 {
		p.forwards = append(p.forwards, &port{number: o.SOCKSPort})
	}
	return p, nil
}

// start opens the first ports. A command must not reach some other program instead of its target, so for one all of them must open.
func (p *ports) start(l listing.Listing) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, named := range p.forwards {
		named.number = cmp.Or(named.number, defaultPort(named.target, l))
	}
	if p.followsAll {
		p.forwards = append(p.forwards, listedPorts(l)...)
	}
	for _, forward := range p.forwards {
		if err := p.open(forward); err != nil && (p.mustOpen || !forward.listed) {
			return forward.explain(err)
		} else if err != nil {
			p.out.say("%v", forward.explain(err))
		}
	}
	return nil
}

// defaultPort is the listing's port for a target. For one that is not listed it is the target's own, raised if it would need root.
func defaultPort(target address.Address, l listing.Listing) uint16 {
	const firstUnprivileged, offset = 1024, 8000
	var listed uint16
	if i := slices.IndexFunc(l.Targets, func(t listing.Target) bool { return t.Target == target.String() }); i >= 0 {
		listed = l.Targets[i].LocalPort
	} else if i := slices.IndexFunc(l.Offers, func(o listing.Offer) bool { return o.Target == target.String() }); i >= 0 {
		listed = l.Offers[i].LocalPort
	}
	if listing.IsLocalPort(listed) {
		return listed
	}
	if target.Port < firstUnprivileged {
		return target.Port + offset
	}
	return target.Port
}

func listedPorts(l listing.Listing) (listed []*port) {
	for _, entry := range l.Targets[:min(len(l.Targets), listing.MostListed)] {
		if target, err := address.Parse(entry.Target); err == nil && listing.IsLocalPort(entry.LocalPort) {
			listed = append(listed, &port{number: entry.LocalPort, target: target, listed: true})
		}
	}
	return listed
}

func (p *port) hasSameTarget(other *port) bool { return p.target == other.target }

// follow closes the ports of the targets that have left the listing, and opens those of the new ones. The others keep their numbers.
func (p *ports) follow(l listing.Listing) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.followsAll || p.accepting.Err() != nil {
		return
	}
	listed := listedPorts(l)
	p.forwards = slices.DeleteFunc(p.forwards, func(forward *port) bool {
		gone := forward.listed && !slices.ContainsFunc(listed, forward.hasSameTarget)
		if gone {
			forward.close()
			p.out.say("no longer forwarding %s", forward)
		}
		return gone
	})
	for _, forward := range listed {
		if slices.ContainsFunc(p.forwards, forward.hasSameTarget) {
			continue
		}
		p.forwards = append(p.forwards, forward)
		if err := p.open(forward); err != nil {
			p.out.say("%v", forward.explain(err))
		} else {
			p.out.say("forwarding %s", forward)
		}
	}
}

// retryTaken opens each port once the program that had it has closed it.
func (p *ports) retryTaken(ctx context.Context) {
	for retry.Sleep(ctx, takenPortInterval) {
		p.mu.Lock()
		for _, forward := range p.forwards {
			if forward.listeners == nil && p.open(forward) == nil {
				p.out.say("forwarding %s", forward)
			}
		}
		p.mu.Unlock()
	}
}

// open listens on both loopback addresses, because localhost may mean either. The caller holds p.mu.
func (p *ports) open(forward *port) error {
	if p.accepting.Err() != nil {
		return net.ErrClosed
	}
	if i := slices.IndexFunc(p.forwards, func(f *port) bool { return f.number == forward.number && f.listeners != nil }); i >= 0 {
		return fmt.Errorf("it is in use for %s", p.forwards[i].leadsTo())
	}
	p.closeSignInAt(forward.number)
	// Other systems let a program listen on a loopback address while another has the same port on all addresses.
	if runtime.GOOS != "linux" && !forward.listed && answers(p.accepting, forward.number) {
		return errors.New("another program answers there")
	}
	for _, host := range []string{"127.0.0.1", "::1"} {
		listener, err := stream.Listen(p.accepting, address.Address{Host: host, Port: forward.number})
		if err == nil {
			forward.listeners = append(forward.listeners, listener)
		} else if host != "::1" || hasIPv6() {
			forward.close()
			return cmp.Or(errors.Unwrap(err), err)
		}
	}
	for _, listener := range forward.listeners {
		p.connections.Go(func() {
			stream.Accept(listener, &p.connections, func(conn net.Conn) { p.serve(localConn{stream.NewSocket(conn), forward.target}) })
		})
	}
	return nil
}

func answers(ctx context.Context, port uint16) bool {
	ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond) // Windows takes seconds to refuse
	defer cancel()
	conn, err := stream.Dial(ctx, address.Address{Host: "127.0.0.1", Port: port})
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func hasIPv6() bool {
	listener, err := stream.Listen(context.Background(), address.Address{Host: "::1"})
	return err == nil && listener.Close() == nil
}

// openSignIn forwards a port to the portal. It returns a closed port if the user's own forward does that already.
func (p *ports) openSignIn(number uint16) (*port, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	page := &port{number: number, target: portal}
	if slices.ContainsFunc(p.forwards, func(f *port) bool { return f.number == number && f.target == portal && f.listeners != nil }) {
		return page, nil
	}
	err := p.open(page)
	if err == nil {
		p.signIns = append(p.signIns, page)
	}
	return page, err
}

func (p *ports) closeSignIn(pages []*port) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, page := range pages {
		page.close()
	}
}

// closeSignInAt frees a port that a finished sign-in still has. The caller holds p.mu.
func (p *ports) closeSignInAt(number uint16) {
	p.signIns = slices.DeleteFunc(p.signIns, func(page *port) bool {
		if page.number == number {
			page.close()
		}
		return page.listeners == nil
	})
}

// close stops accepting for good.
func (p *ports) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stop()
	for _, open := range slices.Concat(p.forwards, p.signIns) {
		open.close()
	}
}

func (p *port) close() {
	for _, listener := range p.listeners {
		_ = listener.Close()
	}
	p.listeners = nil
}

func (p *port) leadsTo() string {
	if p.target == (address.Address{}) {
		return "SOCKS5"
	}
	return p.target.String()
}

func (p *port) String() string { return fmt.Sprintf("localhost:%d to %s", p.number, p.leadsTo()) }

func (p *port) explain(err error) error {
	other := "postern connect GATEWAY PORT:" + p.target.String()
	if p.target == (address.Address{}) {
		other = "--socks PORT"
	}
	return fmt.Errorf("cannot listen on port %d for %s: %w. Close the program that has the port, or choose another: %s",
		p.number, p.leadsTo(), err, other)
}
