package e2e

import (
	"io"
	"net"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/test/testbed"
)

func discard(conn net.Conn) error {
	_, err := io.Copy(io.Discard, conn)
	return err
}

// writeContinuously sends without a pause until conn ends.
func writeContinuously(conn net.Conn) *floodWriter {
	p := new(floodWriter)
	go func() { _ = p.pour(conn) }() // ends with conn, which the test closes
	return p
}

func TestTheMemoryLimitDisconnectsTheUserWhoUsesTheMostAndNotTheBusiest(t *testing.T) {
	t.Parallel()
	// Each makes the SSH library hold a stream's window.
	for name, hold := range map[string]func(ssh.Channel) io.Writer{
		"uploads that lag":        func(c ssh.Channel) io.Writer { return c },
		"data for no one to read": func(c ssh.Channel) io.Writer { return c.Stderr() },
	} {
		t.Run(name, func(t *testing.T) {
			s := startSite(t, "--max-memory", "32Mi", "--link-buffer", "16Gi")
			stalled, sink, bobsPort := startStalledTarget(t), testbed.Serve(t, testbed.Listen(t, "127.0.0.1:0"), discard), testbed.FreeAddr(t)
			s.apply(testbed.Allows("more", "alice: {dial: [%q]}\nbob: {dial: [%q], listen: [%q]}", stalled.addr, sink.Addr, bobsPort))
			bob, idle := s.loginBystander(), s.login()
			listener, err := bob.Listen("tcp", bobsPort)
			must(t, err)
			testbed.Serve(t, listener, new(floodWriter).pour)
			reverse := testbed.Dial(t, bobsPort)
			go func() { _ = discard(reverse) }()
			upload := writeContinuously(bob.Open(sink.Addr))

			alice, window := s.login(), make([]byte, 2<<20)
			for streams := 0; ; streams++ {
				if streams == 100 {
					t.Fatal("the gateway holds 200 MiB for alice")
				}
				conn, err := alice.Dial("tcp", stalled.addr)
				if err != nil {
					break
				}
				writer := hold(conn.(ssh.Channel))
				_, _ = writer.Write(window) // either write may be the one that is cut
				go func() {
					for err := error(nil); err == nil; {
						_, err = writer.Write(window)
					}
				}()
			}
			s.WaitLog("short of memory", "alice")
			s.Stdout.WaitFor(`"event":"logout"`, "alice", "--max-memory")
			idle.WaitEnded()

			s.login().Open(s.backend.Addr).AssertAlive()
			bob.Open(s.backend.Addr).AssertAlive()
			if upload.reset.Load() {
				t.Error("bob's upload was reset")
			}
			s.assertLimited("memory", 1)
		})
	}
}
