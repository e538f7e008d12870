// Package haproxy runs an HAProxy that serves a Model. Its configuration holds only
// listeners and a pool of empty backends; all else lives in maps, and changes through
// the Runtime API. It imports nothing of Kubernetes.
package haproxy

import (
	"net/netip"
	"time"
)

// A Model is all that is to be served. It must not change once it is handed over.
// A Match that the last Model had too, by address, costs next to nothing.
type Model struct {
	Frontends []Frontend // by port
	Backends  map[BackendID]Backend
}

// A Frontend is one port.
type Frontend struct {
	Port uint16
	// PublicPort is the one that clients dial, for redirects.
	PublicPort uint16
	Settings

	// TCP, if set, gets every connection, and the frontend knows no HTTP.
	TCP *Action
	// Certificates make it HTTPS. The first is for clients that no other suits.
	Certificates []Certificate
	Hosts        []Host
}

// Settings are those of a class of Gateways.
type Settings struct {
	ClientTimeout, ServerTimeout, TunnelTimeout time.Duration
	MaxConnections                              int
	RequireTLS13                                bool
}

// A Certificate is a chain and its key, for a host name as in Host.
type Certificate struct {
	Hostname string
	PEM      string   // with no blank line
	Names    []string // that the leaf is for, each exact or *.suffix, in lower case
}

// A Host is where requests go for which it is the most specific name.
type Host struct {
	Name    string   // exact, *.suffix, or "" for any
	Matches []*Match // the first that fits wins
}

// A Match fits a request that meets all of it.
type Match struct {
	Path           string // a prefix has no slash at its end, so "" is everything
	Exact          bool
	Method         string
	Headers, Query []Pair // names of headers are in lower case
	*Action
}

// A Pair is a name and a value.
type Pair struct{ Name, Value string }

// An Action is what is done with a request. With neither Redirect nor Targets it fails.
type Action struct {
	Redirect *Redirect
	Targets  []Target

	// Hostname and NewPath change the request or, with Redirect, make the location.
	Hostname string
	NewPath  *NewPath
	Edits
	// Timeout, if set, replaces ServerTimeout.
	Timeout time.Duration
}

// A Redirect keeps what it does not name.
type Redirect struct {
	Status int
	Scheme string
	Port   uint16
}

// A NewPath replaces the whole path, or just the prefix that matched.
type NewPath struct {
	Path  string
	Whole bool
}

// Edits are changes of headers.
type Edits struct{ Request, Response []Edit }

// An Edit changes one header.
type Edit struct {
	Verb Verb
	Pair
}

// A Verb is what an Edit does.
type Verb string

// The verbs.
const (
	Set    Verb = "set"
	Add    Verb = "add"
	Remove Verb = "remove"
)

// A Target gets a share of the requests. With no Backend, that share fails.
type Target struct {
	Backend BackendID
	Weight  int
	Edits
}

// A BackendID has only letters, digits and . - _ / :
type BackendID string

// A Backend is the servers behind one port of a Service.
type Backend struct {
	TCP, H2C bool
	// ConnectLimit is zero or a result of ConnectLimitFor. It never changes for one BackendID.
	ConnectLimit time.Duration
	Servers      []netip.AddrPort
}

// Forever is the longest timeout that HAProxy takes.
const Forever = 24 * 24 * time.Hour
