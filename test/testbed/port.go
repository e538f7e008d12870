package testbed

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
)

// These ports lie below those that the kernel hands out, so no connection or listener on port 0 can
// take one between FreeAddr and its use.
const firstPort, portCount = 12000, 20000

var (
	portOffset = rand.IntN(portCount) // keeps concurrent test binaries apart
	portsTaken atomic.Int32
)

// FreeAddr returns 127.0.0.1:PORT for another program to listen on, and never the same one twice.
func FreeAddr(t testing.TB) string {
	t.Helper()
	return Retry(t, "a port is free", func() (string, error) {
		port := firstPort + (portOffset+int(portsTaken.Add(1)))%portCount
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:"+strconv.Itoa(port))
		if err != nil {
			return "", err
		}
		return listener.Addr().String(), listener.Close()
	})
}

// Port returns the port of host:port.
func Port(addr string) string {
	_, port, _ := net.SplitHostPort(addr) // an address without one yields ""
	return port
}
