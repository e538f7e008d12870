// Package peer parses ConfigMaps of the kind peer, which name another site that the gateway dials. It does no I/O, and must not
// import a Kubernetes client or the data plane.
package peer

import (
	"slices"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// The data keys of a peer ConfigMap.
const (
	UserKey = "user"
	HopsKey = "hops"
)

// A Peer is a site that the gateway keeps a link to.
type Peer struct {
	ConfigMap string
	// User is who the site is here, for allows and for imports.
	User string
	// Routes are alternatives. The last hop of each is the site's gateway, and is pinned.
	Routes []rule.Route
}

// Parse returns nil for a ConfigMap that is invalid. As it admits a user, it has no last valid form.
func Parse(doc configmap.Document, options *rule.Options) (*Peer, []configmap.Problem) {
	r := configmap.Report{ConfigMap: doc.Name}
	doc.Check(&r, UserKey, HopsKey)
	p := &Peer{ConfigMap: doc.Name, User: configmap.Word(doc.Text(UserKey))}
	if p.User == "" {
		r.Errorf(configmap.Place{Key: UserKey}, "is missing (give the other site a name, which allows and imports then use)")
	} else if err := access.CheckName(p.User); err != nil {
		r.Errorf(configmap.Place{Key: UserKey}, "%v", err)
	}
	p.Routes = rule.ParseHops(&r, doc, HopsKey, options)
	unproven := func(route rule.Route) bool { return len(route[len(route)-1].Pins) == 0 }
	if slices.ContainsFunc(p.Routes, unproven) {
		r.Errorf(configmap.Place{Key: HopsKey, Path: "[0]"},
			"the first hop must be the other site's gateway, as ssh://USER@HOST:PORT?host_key=SHA256:..., because that pin proves who it is")
	}
	if r.Errors() > 0 {
		return nil, r.Problems
	}
	return p, r.Problems
}

// Pins returns the host keys that prove the site, sorted.
func (p *Peer) Pins() (pins []string) {
	for _, route := range p.Routes {
		pins = append(pins, route[len(route)-1].Pins...)
	}
	slices.Sort(pins)
	return slices.Compact(pins)
}

// Authorized returns the pins as the keys of the site's user. A nil Peer has none.
func (p *Peer) Authorized() *access.Authorized {
	if p == nil {
		return nil
	}
	a := &access.Authorized{ConfigMap: p.ConfigMap, Users: []string{p.User}}
	for _, pin := range p.Pins() {
		a.Keys = append(a.Keys, &access.Key{ConfigMap: p.ConfigMap, User: p.User, Fingerprint: pin, Pinned: true})
	}
	return a
}
