// Package rule parses the rules kind: the tunnels that the gateway runs. It does
// no I/O.
package rule

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/address"
)

// A Rule listens in one place, and joins each connection to another.
type Rule struct {
	Bind  End // listens at every one of its addresses, over every route
	Proxy End // dials one of its addresses, over one route; empty with ServeSSH

	// ServeSSH makes the rule a further SSH listener of the gateway.
	ServeSSH bool
}

// An End is alternative addresses, and the alternative routes to them.
type End struct {
	Addresses []address.Address
	Routes    []Route // for an end on this machine, just the empty route
}

// A Route is hops, in the order in which they are dialled.
type Route []Hop

// A Scheme is the protocol that a Hop speaks.
type Scheme string

// The schemes.
const (
	SSH    Scheme = "ssh"
	SOCKS5 Scheme = "socks5"
	HTTP   Scheme = "http"
)

// A Hop is a server that connects onward.
type Hop struct {
	Scheme   Scheme
	Address  address.Address
	User     string
	Password string

	// Pins are the fingerprints that an SSH hop's host key may have, sorted. With
	// none, which takes an explicit option, any key is accepted.
	Pins []string
}

// Trusts reports whether the hop accepts a host key.
func (h Hop) Trusts(fingerprint string) bool {
	return len(h.Pins) == 0 || slices.Contains(h.Pins, fingerprint)
}

// String leaves out the password and the pins.
func (h Hop) String() string {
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

// ID is equal for routes that differ at most in their pins. It holds passwords.
func (r Route) ID() string {
	var id strings.Builder
	for _, hop := range r {
		fmt.Fprintf(&id, "%s %q,", hop, hop.Password)
	}
	return id.String()
}

// PinnedID is equal only for equal routes.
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

// Claim marks where the rule listens on this machine.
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

// Routes returns those of both ends.
func (r Rule) Routes() []Route { return slices.Concat(r.Bind.Routes, r.Proxy.Routes) }

// ID is equal for rules that differ at most in their pins. It holds passwords.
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
