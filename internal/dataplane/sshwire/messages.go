// Package sshwire is what both ends of an SSH connection share: the messages of
// forwarding, the algorithms, keepalives, and channels as streams. It makes no
// decision about access.
package sshwire

// Types of channel (RFC 4254 section 7, and OpenSSH's PROTOCOL 2.4).
const (
	DirectTCP       = "direct-tcpip"
	DirectSocket    = "direct-streamlocal@openssh.com"
	ForwardedTCP    = "forwarded-tcpip"
	ForwardedSocket = "forwarded-streamlocal@openssh.com"

	// offeredServices is postern's own. It has no payload.
	offeredServices = "offer@postern.dev"
)

// Types of global request.
const (
	ListenTCP    = "tcpip-forward"
	CancelTCP    = "cancel-tcpip-forward"
	ListenSocket = "streamlocal-forward@openssh.com"
	CancelSocket = "cancel-streamlocal-forward@openssh.com"

	keepalive = "keepalive@openssh.com"
)

// Global requests between two posterns. They ask for no reply.
const (
	// Leaving says that the sender is draining. It serves for a little longer, during
	// which the other side should move to another replica.
	Leaving = "leaving@postern.dev"
	// Site says that the client has admitted the server as a user, who may now open streams over this link too.
	Site = "site@postern.dev"
	// NameListener follows a request to listen. The payload is a ListenerName.
	NameListener = "listener@postern.dev"
	// Unlistened tells a client that one of its reverse listeners was cut. The payload
	// is a Bound.
	Unlistened = "unlistened@postern.dev"
)

// ListenerName has the IDs of the links whose rule a reverse listener serves.
type ListenerName struct {
	Port  uint32
	Links []string
}

// Bound names a reverse listener.
type Bound struct{ Address string }

// resetRequest, on a channel, says that the close which follows is not a clean end.
// Peers other than postern ignore it.
const resetRequest = "reset@postern.dev"

// OpenTCP is the payload of DirectTCP and ForwardedTCP.
type OpenTCP struct {
	Host       string
	Port       uint32
	OriginHost string
	OriginPort uint32
}

// OpenSocket is the payload of DirectSocket and ForwardedSocket. Reserved holds
// the unused fields, which differ between the two.
type OpenSocket struct {
	Path     string
	Reserved []byte `ssh:"rest"`
}

// BindTCP is the payload of ListenTCP and CancelTCP.
type BindTCP struct {
	Host string
	Port uint32
}

// BindSocket is the payload of ListenSocket and CancelSocket.
type BindSocket struct{ Path string }

// BoundPort answers a ListenTCP for port 0.
type BoundPort struct{ Port uint32 }

// Refusal goes with a failed global request. The protocol has no place for a
// reason, so only postern reads it.
type Refusal struct{ Reason string }
