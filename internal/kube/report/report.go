// Package report defines the status that a replica publishes in its Lease. The format is stored, so fields may be added but never
// changed. It must not import a Kubernetes client.
package report

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
)

// Version is the version of the format.
const Version = 1

// MostListed bounds each list of problems, failures and links.
const MostListed = 50

// Lifetime is how long a report is valid unless it is renewed.
const Lifetime = 15 * time.Second

// Where a report is kept.
const (
	// Label marks a replica's Lease. Its value is the gateway's Service name.
	Label = "postern.dev/replica-of"
	// Annotation holds the Report as JSON.
	Annotation = "postern.dev/report"
)

// A Report is the status of one replica.
type Report struct {
	Version int          `json:"version"`
	Pod     string       `json:"pod"`
	IPs     []netip.Addr `json:"ips,omitempty"`
	Build   string       `json:"build,omitempty"`
	Leader  bool         `json:"leader,omitempty"`
	// Instance is random for each process.
	Instance      string             `json:"instance,omitempty"`
	PublicAddress string             `json:"publicAddress,omitempty"`
	Settings      configmap.Settings `json:"settings,omitzero"`

	// Enforced has, for each kind, the resourceVersion up to which every edit is in force and the connections that lost access are
	// closed.
	Enforced map[configmap.Kind]string `json:"enforced"`
	// BrokenWatches has the cause for each kind whose edits may be missed. The version of such a kind in Enforced is empty, which
	// every release reads as not enforced.
	BrokenWatches map[configmap.Kind]string `json:"brokenWatches,omitempty"`

	Issuers []Issuer `json:"issuers,omitempty"`
	// Unreadable are the namespaces whose Services the replica follows and may not read.
	Unreadable []service.Unreadable `json:"unreadable,omitempty"`

	Serving
	// Problems are the errors and warnings in the text of ConfigMaps.
	Problems []configmap.Problem `json:"problems,omitempty"`
	// Omitted counts the problems, failures and links that did not fit.
	Omitted int `json:"omitted,omitempty"`
}

// Serving is the part of a Report that comes from the data plane.
type Serving struct {
	// Ports are the ports that the replica serves. LeavingPorts are served too, but will close soon, because the replica or the
	// peers that listen there are draining.
	Ports        Ports `json:"ports,omitempty"`
	LeavingPorts Ports `json:"leavingPorts,omitempty"`
	// PortLinks has the ports that the rule of a link asks for, each with the IDs of the links whose rule has it.
	PortLinks map[uint16][]string `json:"portLinks,omitempty"`

	// In the format of authorized_keys.
	HostKeys   []string `json:"hostKeys,omitempty"`
	ClientKeys []string `json:"clientKeys,omitempty"`

	Links []Link `json:"links,omitempty"`
	Peers []Peer `json:"peers,omitempty"`
	// Failures are the reasons why valid ConfigMaps do not work on this replica.
	Failures []configmap.Problem `json:"failures,omitempty"`
}

// A Link is an SSH connection that the replica's rules keep to a peer.
type Link struct {
	Peer    string `json:"peer"`
	Up      bool   `json:"up"`
	Fast    bool   `json:"fast,omitempty"`
	HostKey string `json:"hostKey,omitempty"`
	Error   string `json:"trouble,omitempty"`
	// BufferLimited means that larger socket buffers would have made it faster in the last ten minutes.
	BufferLimited bool `json:"bufferLimited,omitempty"`
}

// A Peer is a site that is linked to the replica, or that the replica dials.
type Peer struct {
	Name  string `json:"name"` // of its user
	Dials bool   `json:"dials,omitempty"`
	Up    bool   `json:"up"`
	// Error says why the link is down, or why no offer arrives.
	Error    string `json:"error,omitempty"`
	HasOffer bool   `json:"hasOffer,omitempty"`
	// Offered are the first Services that the replica offers to the site, as NAMESPACE/NAME. OfferedNotListed counts the rest.
	Offered          []string `json:"offered,omitempty"`
	OfferedNotListed int      `json:"offeredNotListed,omitempty"`
}

// An Issuer is the state of a valid issuer at one replica.
type Issuer struct {
	Name string `json:"name"`
	// Error says why nobody can sign in with it. Loading means that the replica has yet to try.
	Error   string `json:"error,omitempty"`
	Loading bool   `json:"loading,omitempty"`
}

// Ports are sorted, and stored as ranges: "8000,10001-11000".
type Ports []uint16

// Has reports whether p contains port.
func (p Ports) Has(port uint16) bool {
	_, found := slices.BinarySearch(p, port)
	return found
}

// MarshalText implements encoding.TextMarshaler.
func (p Ports) MarshalText() ([]byte, error) {
	var ranges []string
	for i := 0; i < len(p); i++ {
		first := p[i]
		for i+1 < len(p) && p[i+1] == p[i]+1 {
			i++
		}
		if p[i] == first {
			ranges = append(ranges, fmt.Sprint(first))
		} else {
			ranges = append(ranges, fmt.Sprint(first, "-", p[i]))
		}
	}
	return []byte(strings.Join(ranges, ",")), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Ports) UnmarshalText(text []byte) error {
	*p = nil
	for span := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == ',' }) {
		var first, last uint16
		n, _ := fmt.Sscanf(span, "%d-%d", &first, &last)
		if n == 1 {
			last = first
		}
		if n == 0 || last < first || len(*p) > 0 && first <= (*p)[len(*p)-1] {
			return fmt.Errorf("%q is not an ascending list of ports", text)
		}
		for port := int(first); port <= int(last); port++ {
			*p = append(*p, uint16(port))
		}
	}
	return nil
}

// Encode returns the report as it is stored, truncated to fit an annotation.
func (r Report) Encode() string {
	const maxSize = 128 << 10 // half of the limit on an object's annotations
	r.Version = Version
	r.Problems, r.Failures, r.Links = shorten(&r, r.Problems), shorten(&r, r.Failures), slices.Clone(r.Links)
	r.Unreadable, r.Issuers = truncate(&r, r.Unreadable, MostListed), truncate(&r, r.Issuers, MostListed)
	for i, link := range r.Links {
		r.Links[i].Error = fmt.Sprintf("%.400s", link.Error)
	}
	for limit := MostListed; ; limit /= 2 {
		r.Problems, r.Failures, r.Links = truncate(&r, r.Problems, limit), truncate(&r, r.Failures, limit), truncate(&r, r.Links, limit)
		r.Peers = shortenPeers(&r, limit)
		if encoded, _ := json.Marshal(r); len(encoded) <= maxSize || limit == 0 { // no field can fail to marshal
			return string(encoded)
		}
	}
}

// shortenPeers keeps many more peers than limit, because the replicas read which of them has each offer.
func shortenPeers(r *Report, limit int) []Peer {
	peers := slices.Clone(truncate(r, r.Peers, 8*limit))
	for i, peer := range peers {
		listed := min(len(peer.Offered), 8*limit/len(peers))
		peers[i].Offered, peers[i].OfferedNotListed = peer.Offered[:listed], peer.OfferedNotListed+len(peer.Offered)-listed
	}
	return peers
}

func truncate[T any](r *Report, items []T, limit int) []T {
	r.Omitted += max(0, len(items)-limit)
	return items[:min(len(items), limit)]
}

// shorten keeps a few problems of each ConfigMap, and limits the size of each.
func shorten(r *Report, problems []configmap.Problem) []configmap.Problem {
	const perConfigMap = 3
	var kept []configmap.Problem
	seen := map[string]int{}
	for _, p := range problems {
		seen[p.ConfigMap]++
		if seen[p.ConfigMap] > perConfigMap {
			r.Omitted++
			continue
		}
		p.Path, p.Cause = fmt.Sprintf("%.100s", p.Path), fmt.Sprintf("%.400s", p.Cause)
		kept = append(kept, p)
	}
	return kept
}

// Decode reads a stored report.
func Decode(stored string) (Report, error) {
	var r Report
	if err := json.Unmarshal([]byte(stored), &r); err != nil {
		return r, fmt.Errorf("the report cannot be read: %w", err)
	}
	if r.Version != Version {
		return Report{}, fmt.Errorf("the report has version %d, and this postern reads version %d", r.Version, Version)
	}
	return r, nil
}
