package sshwire

import (
	"fmt"
	"net"
	"strconv"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
)

// A Request asks for a stream, over SSH or the fast link. Its fields are as the sender wrote them.
type Request struct {
	// Forwarded means that the sender's reverse listener has accepted a connection at the
	// address. Otherwise the receiver is to dial the address.
	Forwarded bool
	// ForServices asks for the Services that the receiver offers to the sender. It has no address.
	ForServices bool
	Endpoint
	OriginHost string
	OriginPort uint32
}

// DialRequest asks the receiver to dial a target.
func DialRequest(target address.Address) Request {
	request := Request{Endpoint: EndpointOf(target), OriginHost: "0.0.0.0"}
	request.Host = target.LookupName()
	return request
}

// An Endpoint is a host and port, or a socket's path, that has not been validated.
type Endpoint struct {
	Host     string
	Port     uint32
	IsSocket bool
	Path     string
}

// EndpointOf returns the Endpoint that names an address.
func EndpointOf(a address.Address) Endpoint {
	return Endpoint{Host: a.Host, Port: uint32(a.Port), IsSocket: a.Path != "", Path: a.Path}
}

// Address validates the Endpoint, and returns its canonical form.
func (e Endpoint) Address() (address.Address, error) {
	if e.IsSocket {
		return address.Socket(e.Path)
	}
	return address.TCP(e.Host, e.Port)
}

func (e Endpoint) String() string {
	if e.IsSocket {
		return address.SocketScheme + e.Path
	}
	return net.JoinHostPort(e.Host, strconv.FormatUint(uint64(e.Port), 10))
}

func (r Request) encode() openMessage {
	switch {
	case r.ForServices:
		return openMessage{ChannelType: offeredServices}
	case r.IsSocket && r.Forwarded:
		emptyString := make([]byte, 4)
		return openMessage{ForwardedSocket, ssh.Marshal(OpenSocket{r.Path, emptyString})}
	case r.IsSocket:
		emptyStringAndNumber := make([]byte, 8)
		return openMessage{DirectSocket, ssh.Marshal(OpenSocket{r.Path, emptyStringAndNumber})}
	case r.Forwarded:
		return openMessage{ForwardedTCP, ssh.Marshal(OpenTCP{r.Host, r.Port, r.OriginHost, r.OriginPort})}
	default:
		return openMessage{DirectTCP, ssh.Marshal(OpenTCP{r.Host, r.Port, r.OriginHost, r.OriginPort})}
	}
}

// ErrUnsupported refuses a kind of stream that is not served.
var ErrUnsupported = &stream.Refusal{Code: stream.Unsupported, Reason: "postern only forwards ports and sockets"}

func decodeRequest(open openMessage) (Request, *stream.Refusal) {
	request := Request{Forwarded: open.ChannelType == ForwardedTCP || open.ChannelType == ForwardedSocket}
	var err error
	switch open.ChannelType {
	case DirectTCP, ForwardedTCP:
		var tcp OpenTCP
		err = ssh.Unmarshal(open.Payload, &tcp)
		request.Endpoint = Endpoint{Host: tcp.Host, Port: tcp.Port}
		request.OriginHost, request.OriginPort = tcp.OriginHost, tcp.OriginPort
	case DirectSocket, ForwardedSocket:
		var socket OpenSocket
		err = ssh.Unmarshal(open.Payload, &socket)
		request.Endpoint = Endpoint{IsSocket: true, Path: socket.Path}
	case offeredServices:
		request.ForServices = true
	default:
		return request, ErrUnsupported
	}
	if err != nil {
		return request, &stream.Refusal{Code: stream.Prohibited, Reason: fmt.Sprintf("the request is malformed: %v", err)}
	}
	return request, nil
}
