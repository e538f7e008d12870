// Package rule parses ConfigMaps of the kind rules, which describe the gateway's tunnels. It does no I/O, and must not import a
// Kubernetes client or the data plane.
package rule

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/address"
)

// A Rule listens at one end, and forwards each connection to the other.
type Rule struct {
	Bind  End // listens at every one of its addresses, over every route
	Proxy End // dials one of its addresses, over one route; empty with ServeSSH

	// ServeSSH makes the rule a further SSH listener of the gateway.
	ServeSSH bool
}

// An End is one side of a Rule: its alternative addresses, and the alternative routes to them.
type End struct {
	Addresses []address.Address
	Routes    []Route // for an end on this machine, just the empty route
}

// A Route is a list of hops, in the order in which they are dialled.
type Route []Hop

// A Scheme is the protocol that a Hop speaks.
type Scheme string

// The schemes.
const (
	SSH    Scheme = "ssh"
	SOCKS5 Scheme = "socks5"
	HTTP   Scheme = "http"
	WS     Scheme = "ws"
	WSS    Scheme = "wss"
)

// A Hop is an SSH server, a proxy or a WebSocket through which a connection passes.
type Hop struct {
	Scheme   Scheme
	Address  address.Address
	User     string
	Password string
	Path     string // of a WebSocket

	// Pins are the sorted fingerprints that an SSH hop's host key may have. If there are none, any key is accepted, which requires
	// Options.AcceptAnyHostKey.
	Pins []string
}

// Trusts reports whether the hop accepts a host key.
func (h Hop) Trusts(fingerprint string) bool {
	return len(h.Pins) == 0 || slices.Contains(h.Pins, fingerprint)
}

// IsWebSocket reports whether the hop is a gateway's web port. In a route, an SSH hop follows it, whose address is not dialled.
func (h Hop) IsWebSocket() bool { return h.Scheme == WS || h.Scheme == WSS }

// URL returns a WebSocket's URL. It contains the credentials, so it must not be logged.
func (h Hop) URL() string {
	u := url.URL{Scheme: string(h.Scheme), Host: h.Address.String(), Path: h.Path}
	if h.User+h.Password != "" {
		u.User = url.UserPassword(h.User, h.Password)
	}
	return u.String()
}

// String leaves out the password and the pins. Of a WebSocket it also leaves out the user, which may be a token.
func (h Hop) String() string {
	if h.IsWebSocket() {
		return fmt.Sprintf("%s://%s%s", h.Scheme, h.Address, (&url.URL{Path: h.Path}).EscapedPath())
	}
	if h.User == "" {
		return fmt.Sprintf("%s://%s", h.Scheme, h.Address)
	}
	return fmt.Sprintf("%s://%s@%s", h.Scheme, url.User(h.User), h.Address)
}

// String names the hops in the order of a rule: the last is dialled first.
func (r Route) String() string {
	hops := slices.Clone(r)
	slices.Reverse(hops)
	return join(hops, " via ")
}

// ID is the same for routes that differ only in their pins. It contains passwords, so it must not be logged.
func (r Route) ID() string {
	var id strings.Builder
	for _, hop := range r {
		fmt.Fprintf(&id, "%s %q %q,", hop, hop.User, hop.Password)
	}
	return id.String()
}

// PinnedID is like ID, but also includes the pins.
func (r Route) PinnedID() string {
	id := r.ID()
	for _, hop := range r {
		id += fmt.Sprint(hop.Pins)
	}
	return id
}

// SamePins compares the pins of two routes that have one ID.
func (r Route) SamePins(other Route) bool {
	return slices.EqualFunc(r, other, func(a, b Hop) bool { return slices.Equal(a.Pins, b.Pins) })
}

// CutAfterSSH splits a route into the part that ends with its last SSH hop, which
// is a link, and the proxies beyond it.
func (r Route) CutAfterSSH() (link, proxies Route) {
	i := len(r)
	for i > 0 && r[i-1].Scheme != SSH {
		i--
	}
	return r[:i], r[i:]
}

// Local returns the addresses that are on this machine.
func (e End) Local() []address.Address {
	if len(e.Routes) == 1 && len(e.Routes[0]) == 0 {
		return e.Addresses
	}
	return nil
}

// Claim adds the ports and sockets on which the rule listens on this machine to the two sets.
func (r Rule) Claim(ports map[uint16]bool, sockets map[string]bool) {
	for _, on := range r.Bind.Local() {
		if on.Path != "" {
			sockets[on.Path] = true
		} else {
			ports[on.Port] = true
		}
	}
}

func (e End) String() string {
	if e.Local() != nil {
		return join(e.Addresses, "|")
	}
	return join(e.Addresses, "|") + " via " + join(e.Routes, " | ")
}

func (r Rule) String() string {
	if r.ServeSSH {
		return r.Bind.String() + " -> SSH"
	}
	return r.Bind.String() + " -> " + r.Proxy.String()
}

// Routes returns the routes of both ends.
func (r Rule) Routes() []Route { return slices.Concat(r.Bind.Routes, r.Proxy.Routes) }

// ID is the same for rules that differ only in their pins. It contains passwords, so it must not be logged.
func (r Rule) ID() string {
	id := r.String()
	for _, route := range r.Routes() {
		id += "\n" + route.ID()
	}
	return id
}

func join[T fmt.Stringer](items []T, separator string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, separator)
}
