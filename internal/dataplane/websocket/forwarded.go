package websocket

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// forwardingHeaders show that a proxy has forwarded a request.
var forwardingHeaders = []string{"X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host", "X-Real-Ip", "Forwarded", "Via"}

// An unknownAddr stands for a client whose address is not known. As it is no *net.TCPAddr, it passes no check of the source.
type unknownAddr struct{ proxy net.Addr }

func (unknownAddr) Network() string  { return "websocket" }
func (a unknownAddr) String() string { return "unknown via " + a.proxy.String() }

// clientAddr returns where a request comes from, given the peer that delivered it. It never returns the address of a proxy that it
// can tell from a client, because from= may trust the network that the proxy is in.
func clientAddr(peer net.Addr, header http.Header, proxies []netip.Prefix) net.Addr {
	listed := func(ip netip.Addr) bool {
		return slices.ContainsFunc(proxies, func(p netip.Prefix) bool { return p.Contains(ip) })
	}
	if !listed(parseEntry(peer.String()).Addr()) {
		if slices.ContainsFunc(forwardingHeaders, func(name string) bool { return header[name] != nil }) {
			return unknownAddr{peer}
		}
		return peer
	}
	// Each proxy appends its own peer, so everything before the last unlisted entry is only that client's claim.
	for _, text := range slices.Backward(strings.Split(strings.Join(header["X-Forwarded-For"], ","), ",")) {
		entry := parseEntry(text)
		if !entry.IsValid() {
			break
		}
		if !listed(entry.Addr()) {
			return net.TCPAddrFromAddrPort(entry)
		}
	}
	return unknownAddr{peer}
}

// parseEntry reads an address with or without a port. It returns the zero value for anything else.
func parseEntry(text string) netip.AddrPort {
	text = strings.TrimSpace(text)
	entry, err := netip.ParseAddrPort(text)
	if err != nil {
		ip, _ := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
		entry = netip.AddrPortFrom(ip, 0)
	}
	return netip.AddrPortFrom(entry.Addr().Unmap().WithZone(""), entry.Port()) // a zone is free text
}
