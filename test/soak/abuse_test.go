package soak

import (
	"fmt"
	"io"
	"net"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/test/testbed"
)

// limit is each of the replicas' limits on counts. It is low so that it is soon reached, and above what the others use.
const limit = 32

var limitFlags = []string{
	fmt.Sprint("--max-unauthenticated=", limit),
	fmt.Sprint("--max-logins-per-user=", limit),
	fmt.Sprint("--max-streams-per-user=", limit),
	fmt.Sprint("--max-listeners-per-user=", limit),
}

// Stalled uploads reach whichever of these two limits is lower, so each replica has one of them.
const smallBuffer, smallMemory = "--link-buffer=7Mi", "--max-memory=40Mi"

// An abuser is the user mallory at one replica. Nothing that she opens is closed before leave.
type abuser struct {
	*site

	replica *replica
	held    []io.Closer
	writers sync.WaitGroup
}

// exceedCounts holds all that the limits on counts allow, and expects the others to be served meanwhile.
func exceedCounts(s *site, c chance) {
	a := &abuser{site: s, replica: c.replica}
	defer a.leave()
	client := a.logIn()
	a.exceed("streams", func() (io.Closer, error) { return client.Dial("tcp", s.echo.Addr) })
	a.exceed("listeners", func() (io.Closer, error) { return client.Listen("tcp", "127.0.0.1:0") })
	a.exceed("logins", func() (io.Closer, error) {
		return ssh.Dial("tcp", c.replica.sshAddr, testbed.ClientConfig("mallory", s.key))
	})
	a.exceed("unauthenticated", func() (io.Closer, error) { return testbed.TryDial(c.replica.sshAddr) })
	s.waitHealthy()
}

// exceedBuffer stalls uploads until the replica resets one.
func exceedBuffer(s *site, _ chance) {
	a := &abuser{site: s, replica: s.replicas[0]}
	defer a.leave()
	resets := func() int { return len(a.replica.Stdout.Lines(`"user":"mallory"`, "buffer was full")) }
	before := resets()
	a.stallUploads(8)
	testbed.Eventually(s.t, "a stalled upload is reset", func() bool { return resets() > before })
}

// exceedMemory stalls uploads until the replica disconnects her.
func exceedMemory(s *site, _ chance) {
	a := &abuser{site: s, replica: s.replicas[1]}
	defer a.leave()
	disconnects := func() int { return len(a.replica.Stdout.Lines(`"user":"mallory"`, `"event":"logout"`, "--max-memory")) }
	before := disconnects()
	a.stallUploads(limit)
	testbed.Within(s.t, recoveryPatience, "the user who holds the most memory is disconnected", func() bool {
		a.replica.Get("/metrics") // its garbage brings about the collection at which memory is counted
		return disconnects() > before
	})
}

func (a *abuser) logIn() *testbed.Client {
	client := a.replica.Login("mallory", a.key)
	a.held = append(a.held, client)
	return client
}

// exceed opens twice as many things as the named limit allows.
func (a *abuser) exceed(name string, open func() (io.Closer, error)) {
	series := fmt.Sprintf("postern_limited_total{limit=%q}", name)
	before := a.replica.Metric(series)
	for range 2 * limit {
		if opened, err := open(); err == nil {
			a.held = append(a.held, opened)
		}
	}
	testbed.Eventually(a.t, "the limit on "+name+" turns away the excess", func() bool { return a.replica.Metric(series) >= before+limit })
}

// stallUploads sends to a target that reads nothing. Each upload ends up with its window and the sockets' buffers full.
func (a *abuser) stallUploads(count int) {
	client := a.logIn()
	for range count {
		conn, err := client.Dial("tcp", a.stalled.addr)
		if err != nil {
			return // she has been disconnected already
		}
		a.writers.Go(func() {
			for chunk := make([]byte, 64<<10); err == nil; {
				_, err = conn.Write(chunk)
			}
		})
	}
}

func (a *abuser) leave() {
	for _, opened := range a.held { // the first is her login, so closing a listener waits for no answer
		opened.Close()
	}
	a.writers.Wait()
	a.stalled.hangUp()
}

// A stalledTarget accepts connections and reads nothing.
type stalledTarget struct {
	addr string

	mu    sync.Mutex
	conns []net.Conn
}

func startStalledTarget(t *testing.T) *stalledTarget {
	listener := testbed.Listen(t, "127.0.0.1:0")
	d := &stalledTarget{addr: listener.Addr().String()}
	var acceptor sync.WaitGroup
	acceptor.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			d.mu.Lock()
			d.conns = append(d.conns, conn)
			d.mu.Unlock()
		}
	})
	t.Cleanup(func() {
		listener.Close()
		acceptor.Wait()
		d.hangUp()
	})
	return d
}

func (d *stalledTarget) hangUp() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, conn := range d.conns {
		reset(conn)
	}
	d.conns = nil
}
