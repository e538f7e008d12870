package connect

// This file is the server's side of SOCKS5 (RFC 1928), for CONNECT without authentication.

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
)

const (
	socksVersion = 5
	socksConnect = 1

	socksNoAuthentication, socksNoMethod = 0, 0xff
	socksIPv4, socksName, socksIPv6      = 1, 3, 4
)

// A socksCode is the outcome in a reply.
type socksCode byte

const (
	socksSucceeded   socksCode = 0
	socksFailed      socksCode = 1
	socksNotAllowed  socksCode = 2
	socksUnreachable socksCode = 4
	socksBadCommand  socksCode = 7
	socksBadAddress  socksCode = 8
)

// readSOCKSRequest returns the target that a client asks for, and reads no further. It answers a request that it refuses.
func readSOCKSRequest(client io.ReadWriter) (target address.Address, err error) {
	read := func(size byte) []byte { // after an error it returns zeros
		field := make([]byte, size)
		if err == nil {
			_, err = io.ReadFull(client, field)
		}
		return field
	}
	if version := read(1)[0]; err == nil && version != socksVersion {
		return target, errors.New("a client speaks another protocol (set its proxy to socks5h://localhost:PORT)")
	}
	methods := read(read(1)[0])
	if err != nil {
		return target, fmt.Errorf("a client sent no greeting: %w", err)
	}
	if !slices.Contains(methods, socksNoAuthentication) {
		_, _ = client.Write([]byte{socksVersion, socksNoMethod})
		return target, errors.New("a client insists on a password (leave that out of its settings)")
	}
	_, err = client.Write([]byte{socksVersion, socksNoAuthentication})

	header := read(4)
	command, addressType := header[1], header[3]
	var host string
	switch addressType {
	case socksIPv4:
		host = net.IP(read(net.IPv4len)).String()
	case socksIPv6:
		host = net.IP(read(net.IPv6len)).String()
	case socksName:
		host = string(read(read(1)[0]))
	}
	port := binary.BigEndian.Uint16(read(2))
	if err != nil {
		return target, fmt.Errorf("a client sent no request: %w", err)
	}
	if command != socksConnect {
		replySOCKS(client, socksBadCommand)
		return target, errors.New("a client asked to listen or for UDP, and only TCP connections are forwarded")
	}
	if target, err = hostAndPort(host, fmt.Sprint(port)); err != nil {
		replySOCKS(client, socksBadAddress)
	}
	return target, err
}

func replySOCKS(client io.Writer, code socksCode) {
	_, _ = client.Write([]byte{socksVersion, byte(code), 0, socksIPv4, 0, 0, 0, 0, 0, 0}) // if this fails, so does the stream
}

func socksCodeOf(err error) socksCode {
	refusal, isRefused := errors.AsType[*stream.Refusal](err)
	switch {
	case err == nil:
		return socksSucceeded
	case isRefused && refusal.Code == stream.Prohibited:
		return socksNotAllowed
	case isRefused && refusal.Code == stream.ConnectFailed:
		return socksUnreachable
	}
	return socksFailed
}
