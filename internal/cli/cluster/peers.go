package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/service"
)

// The states of a Service here that a peer is granted. The others are NotOffered and NotFollowed.
const (
	Offered ShareState = "Offered"
	Granted ShareState = "Granted" // but no replica reports that it offers it, as while there is no link
)

// A Dialler is the end of a link that connects to the other.
type Dialler string

// The Diallers.
const (
	ThisSite Dialler = "this site"
	ThePeer  Dialler = "the peer"
)

// A PeerStatus is a linked site, and what is shared with it.
type PeerStatus struct {
	Name string `json:"name"` // of its user
	// DialledBy is empty if no ConfigMap admits it. ConfigMaps are those of the kind peer, by which this site dials.
	DialledBy  Dialler    `json:"dialledBy,omitempty"`
	ConfigMaps []string   `json:"configMaps,omitempty"`
	Replicas   []PeerLink `json:"replicas"`
	// Cause says why no replica has a link to it.
	Cause string `json:"cause,omitempty"`

	// Imports are the Services that it offers, and those that imports ask it for.
	Imports []SharedService `json:"imports"`
	// Exports are the Services here that its grants name or select. ExportsNotListed are offered too, but their names are unknown.
	Exports          []SharedService `json:"exports"`
	ExportsNotListed int             `json:"exportsNotListed,omitempty"`
	// Unseen says why either list may be incomplete.
	Unseen []string `json:"unseen,omitempty"`
}

// HasPeers reports whether a ConfigMap or a replica knows of a linked site.
func (s *Snapshot) HasPeers() bool {
	return s.peerNames(catalog.FromConfigMaps(s.ConfigMaps, s.Settings)) != nil
}

func (s *Snapshot) peerNames(c *catalog.Catalog) []string {
	names := c.Peers()
	for _, r := range s.Replicas {
		for _, peer := range r.Peers {
			names = append(names, peer.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Peers returns the status of each linked site, sorted. Call ReadImports and ReadServices first.
func (s *Snapshot) Peers(now time.Time) []PeerStatus {
	c, all := s.Catalog(), []PeerStatus{}
	fromPeers := s.peerImports(c)
	for _, name := range s.peerNames(c) {
		p := PeerStatus{
			Name: name, ConfigMaps: c.PeerConfigMaps(name), Replicas: s.linksTo(c, name), Imports: []SharedService{}, Exports: []SharedService{},
		}
		var state ShareState
		state, p.Cause = s.checkLinked(c, name)
		if p.ConfigMaps != nil {
			p.DialledBy = ThisSite
		} else if state != NoSuchPeer {
			p.DialledBy = ThePeer
		}
		p.addImports(fromPeers)
		p.addExports(c.ExportsTo(name, now), s.Replicas)
		for _, list := range [][]SharedService{p.Imports, p.Exports} {
			slices.SortStableFunc(list, func(a, b SharedService) int { return cmp.Compare(a.Origin, b.Origin) })
		}
		all = append(all, p)
	}
	return all
}

func (p *PeerStatus) addImports(fromPeers peerImports) {
	asked := map[string]bool{}
	p.Imports = append(p.Imports, fromPeers.from(p.Name)...)
	for _, shared := range p.Imports {
		asked[shared.Origin] = true
	}
	offer, stored := fromPeers.imported.stored.Offers[p.Name]
	for _, offered := range offer.Services {
		if origin := offered.Origin().String(); !asked[origin] {
			p.Imports = append(p.Imports, SharedService{Origin: origin, State: NotImported, Cause: "no valid import asks for it"})
		}
	}
	hasOffer := func(r Replica) bool {
		reported, _ := r.peer(p.Name)
		return reported.HasOffer
	}
	switch {
	case offer.Omitted > 0:
		p.Unseen = append(p.Unseen, fmt.Sprintf("%d Services did not fit in its offer", offer.Omitted))
	case fromPeers.imported.storedErr != nil:
		p.Unseen = append(p.Unseen, "what it offers: "+fromPeers.imported.storedErr.Error())
	case !stored && slices.ContainsFunc(fromPeers.Replicas, hasOffer):
		p.Unseen = append(p.Unseen, "what it offers, as nothing is imported from it")
	}
}

// addExports prefers what a replica reports. A report lists only the first Services, and the command derives the rest.
func (p *PeerStatus) addExports(derived catalog.Exports, replicas []Replica) {
	var reported report.Peer
	for _, r := range replicas {
		if peer, _ := r.peer(p.Name); r.Working() && peer.Up && !reported.Up {
			reported = peer
		}
	}
	for _, name := range reported.Offered {
		p.Exports = append(p.Exports, SharedService{Origin: name, State: Offered})
	}
	rest := slices.DeleteFunc(derived.Offered, func(name service.Name) bool { return slices.Contains(reported.Offered, name.String()) })
	state := Offered
	if p.ExportsNotListed = reported.OfferedNotListed - len(rest); p.ExportsNotListed < 0 { // which of them it offers is unknown
		state, p.ExportsNotListed = Granted, reported.OfferedNotListed
	}
	for _, name := range rest {
		p.Exports = append(p.Exports, SharedService{Origin: name.String(), State: state})
	}
	for _, w := range derived.Withheld {
		shared := SharedService{Origin: w.Service.String(), ConfigMap: w.ConfigMap, State: NotOffered, Cause: w.Cause}
		if w.Service.Name == "*" {
			shared.State = NotFollowed
		}
		if !slices.Contains(reported.Offered, shared.Origin) {
			p.Exports = append(p.Exports, shared)
		}
	}
	if derived.Hidden != nil {
		p.Unseen = append(p.Unseen, "what it is granted in "+strings.Join(derived.Hidden, ", ")+
			", where the Services or EndpointSlices could not be listed")
	}
}
