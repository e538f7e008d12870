package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/catalog"
)

// The states of a Service here that a peer is granted. The others are NotOffered and NotFollowed.
const (
	Offered ShareState = "Offered"
	Granted ShareState = "Granted" // it will be offered once there is a link
)

// A PeerStatus is a linked site, and what is shared with it.
type PeerStatus struct {
	Name string `json:"name"` // of its user
	// Dialled is true if this gateway dials it, by the peer ConfigMaps, and false if it dials in.
	Dialled    bool       `json:"dialled"`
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
		p.Dialled = p.ConfigMaps != nil
		_, p.Cause = s.checkLinked(c, name)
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
	for _, f := range fromPeers.catalog.ImportSources().Imports {
		if f.Peer == p.Name {
			p.Imports = append(p.Imports, fromPeers.byConfigMap[f.ConfigMap]...)
		}
	}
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
		p.Unseen = append(p.Unseen, "what it offers, because the gateway stores an offer only for an import that needs it")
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
	state, names := Offered, slices.Clone(reported.Offered)
	if !reported.Up {
		state = Granted
	}
	if !reported.Up || reported.OfferedNotListed > 0 {
		for _, name := range derived.Offered {
			if !slices.Contains(reported.Offered, name.String()) {
				names = append(names, name.String())
			}
		}
	}
	if total := len(reported.Offered) + reported.OfferedNotListed; reported.Up && len(names) > total {
		p.Unseen = append(p.Unseen, fmt.Sprintf("which %d of the %d Services that it is granted the gateway offers", total, len(names)))
	} else if reported.Up {
		p.ExportsNotListed = total - len(names)
	}
	for _, name := range names {
		p.Exports = append(p.Exports, SharedService{Origin: name, State: state})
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
