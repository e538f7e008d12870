// Package haproxy runs an HAProxy that serves a Model. Its configuration holds only listeners and a pool of empty backends.
// Everything else is in maps, and is changed through the Runtime API. It must not import Kubernetes packages.
package haproxy

import (
	"net/netip"
	"time"
)

// A Model is everything that HAProxy serves. It must not be modified after it is passed to Apply. A Match pointer that the previous
// Model also had is not processed again.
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

	// TCP, if set, handles every connection, and the frontend does not parse HTTP.
	TCP *Action
	// Certificates make the frontend HTTPS. The first is the default, for clients that match no other.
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

// A Host receives the requests for which it is the most specific name.
type Host struct {
	Name    string   // exact, *.suffix, or "" for any
	Matches []*Match // the first match wins
}

// A Match applies to a request that meets all its conditions.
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

// A Redirect keeps the request's value for each field that is zero.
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

// Forever is the longest timeout that HAProxy accepts.
const Forever = 24 * 24 * time.Hour
