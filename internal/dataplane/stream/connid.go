package stream

import (
	"net"
	"net/netip"
	"sync/atomic"
)

// A ConnID is equal at both ends of a connection that the process made to itself, unless an address
// was translated on the way. The zero ConnID identifies nothing.
type ConnID struct {
	dialler, listener netip.AddrPort
	pair              *atomic.Bool // the dialling end's flag, for a pairedConn
}

// DialledID returns the ConnID of a socket that was dialled.
func (s Socket) DialledID() ConnID {
	if paired, ok := s.Conn.(pairedConn); ok {
		return ConnID{pair: paired.finished}
	}
	return ConnID{dialler: addrPort(s.LocalAddr()), listener: addrPort(s.RemoteAddr())}
}

// AcceptedID returns the ConnID of a socket that was accepted.
func (s Socket) AcceptedID() ConnID {
	if paired, ok := s.Conn.(pairedConn); ok {
		return ConnID{pair: paired.otherFinished}
	}
	return ConnID{dialler: addrPort(s.RemoteAddr()), listener: addrPort(s.LocalAddr())}
}

func addrPort(addr net.Addr) netip.AddrPort {
	tcp, ok := addr.(*net.TCPAddr)
	if !ok {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
}
