package testbed

import (
	"net"
	"os/exec"
	"sync/atomic"
	"testing"
)

// DeadDNS is a name server on an Island's loopback address that reads queries and answers none.
type DeadDNS struct{ queries atomic.Int64 }

// StartDeadDNS serves until the test ends.
func (i *Island) StartDeadDNS(t testing.TB) *DeadDNS {
	t.Helper()
	var conn net.PacketConn
	must(t, i.try(func() (err error) {
		conn, err = new(net.ListenConfig).ListenPacket(t.Context(), "udp4", "127.0.0.1:53")
		return err
	}))
	dns, done := &DeadDNS{}, make(chan struct{})
	go func() {
		defer close(done)
		for {
			if _, _, err := conn.ReadFrom(make([]byte, 512)); err != nil {
				return
			}
			dns.queries.Add(1)
		}
	}()
	t.Cleanup(func() {
		conn.Close()
		<-done
	})
	return dns
}

// Queries counts those that have arrived.
func (d *DeadDNS) Queries() int64 { return d.queries.Load() }

// Use puts cmd into a mount namespace in which this is the only name server. Start it on the Island.
func (d *DeadDNS) Use(t testing.TB, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	const script = `mount --bind "$1" /etc/resolv.conf && shift && exec "$@"`
	unshare, conf := Program(t, "unshare"), TempFile(t, "resolv.conf", "nameserver 127.0.0.1\n")
	cmd.Path, cmd.Args = unshare, append([]string{unshare, "--map-root-user", "--mount", "sh", "-c", script, "sh", conf}, cmd.Args...)
	cmd.Env = append(cmd.Env, "GODEBUG=netdns=go")
	return cmd
}
