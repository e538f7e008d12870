package edit

// This file finds and writes the identity of a link: a peer ConfigMap at the site that dials, and an authorized one at the other.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/peer"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// These are stored in clusters, so they cannot change.
const (
	// pairLabel marks every ConfigMap of a link, on both sides, with its ID.
	pairLabel = configmap.PairLabel
	// On the identity, knownAsAnnotation is the user that this site is at the other, and namespaceAnnotation has the other's namespace.
	knownAsAnnotation   = "postern.dev/link-known-as"
	namespaceAnnotation = "postern.dev/link-peer-namespace"
	// originAnnotation names the Service that is shared, and importAnnotation the one that is made. A selector has * for the name.
	originAnnotation   = "postern.dev/link-origin"
	importAnnotation   = "postern.dev/link-import"
	selectorAnnotation = "postern.dev/link-selector"
)

// A Site is one of the two gateways of a link.
type Site struct {
	*Draft
	// Name is the context in the operator's kubeconfig.
	Name string
	// Gone means that the site could not be read. Its Draft is empty.
	Gone bool
	// Pins has one host key of each replica, and HostKeys has all of them, as fingerprints. ClientKeys are lines of authorized_keys.
	Pins, HostKeys, ClientKeys []string
	// User is who the site is at the other one. It is empty until the link is found or written.
	User string
}

// A Route says which site is dialled, and where.
type Route struct {
	Dialled   *Site
	Address   string
	WebSocket string // the URL that leads to the site, if it is not dialled at Address
}

// RouteTo reads where a site is reached: HOST:PORT, or the URL of its web port.
func RouteTo(site *Site, text string) (Route, error) {
	if strings.Contains(text, "://") {
		hop, err := rule.ParseWebSocket(text)
		return Route{site, hop.Address.String(), hop.URL()}, err
	}
	if at, err := address.Parse(text); err != nil || at.Host == "" {
		return Route{}, fmt.Errorf("%q is not HOST:PORT or wss://HOST", text)
	}
	return Route{Dialled: site, Address: text}, nil
}

func (r Route) hops(user string, pins []string) []string {
	hops := []string{fmt.Sprintf("ssh://%s@%s?%s", user, r.Address, pinsText(pins))}
	if r.WebSocket != "" {
		hops = append(hops, r.WebSocket)
	}
	return hops
}

// A Pair is two sites, and the link between them. Services go From one To the other, but the link serves both directions.
type Pair struct {
	From, To *Site
	id       string
}

// NewPair finds the link between two sites. If there is none, it derives the ID and the users that a new one gets. They do not depend on
// the direction, so that two commands which cannot see each other's writes draft the same identity.
func NewPair(from, to *Site) *Pair {
	p := &Pair{From: from, To: to}
	p.adopt(p.findID())
	return p
}

func (p *Pair) sites() []*Site { return []*Site{p.From, p.To} }

func (p *Pair) other(site *Site) *Site {
	if site == p.From {
		return p.To
	}
	return p.From
}

func (p *Pair) findID() string {
	// The keys of one site suffice, so the link is also found after the other has replaced its own.
	for _, site := range p.sites() {
		for _, cm := range site.identities() {
			if t, _ := site.trustIn(cm); p.other(site).isTrustedBy(t) {
				return cm.Labels[pairLabel]
			}
		}
	}
	for _, cm := range p.From.identities() {
		if half := p.To.identity(cm.Labels[pairLabel]); half != nil && p.To.kindOf(half) != p.From.kindOf(cm) {
			return cm.Labels[pairLabel]
		}
	}
	if p.From.Pins == nil || p.To.Pins == nil {
		return ""
	}
	a, b := slices.Min(p.From.Pins), slices.Min(p.To.Pins)
	return shortHash(min(a, b)+max(a, b)) + shortHash(max(a, b)+min(a, b))
}

// adopt takes the users from either half of the identity.
func (p *Pair) adopt(id string) {
	p.id = id
	for _, site := range p.sites() {
		site.User = userOf(site.Name, id)
		if own := site.identity(id); own != nil {
			site.User = cmp.Or(own.Annotations[knownAsAnnotation], site.User)
		}
		if theirs := p.other(site).identity(id); theirs != nil {
			site.User = cmp.Or(peerUserIn(theirs), site.User)
		}
	}
}

func userOf(site, id string) string {
	return fmt.Sprintf("%s%s-%.6s", access.LinkPrefix, nameOf(strings.ToLower(site)), id)
}

// peerUserIn reads either half of an identity, as both kinds have the key user.
func peerUserIn(identity *corev1.ConfigMap) string {
	return configmap.Word(identity.Data[access.UserKey])
}

// identityName is the same for both kinds, so that of two commands at once only one decides which site dials.
func identityName(id string) string { return access.LinkPrefix + id }

// labelled returns the ConfigMaps that have a label, sorted by name.
func (d *Draft) labelled(key string) (found []*corev1.ConfigMap) {
	for _, name := range slices.Sorted(maps.Keys(d.is)) {
		if d.is[name].Labels[key] != "" {
			found = append(found, d.is[name])
		}
	}
	return found
}

func (d *Draft) kindOf(cm *corev1.ConfigMap) configmap.Kind {
	return configmap.KindOf(cm.Labels[d.settings.LabelKey])
}

func (d *Draft) identities() []*corev1.ConfigMap {
	return slices.DeleteFunc(d.labelled(pairLabel), func(cm *corev1.ConfigMap) bool { return cm.Annotations[originAnnotation] != "" })
}

func (d *Draft) identity(id string) *corev1.ConfigMap {
	for _, cm := range d.identities() {
		if cm.Labels[pairLabel] == id {
			return cm
		}
	}
	return nil
}

// Route returns what the identity says. With only its authorized half, the Route has no Address. With neither, it is the zero Route.
func (p *Pair) Route() (route Route) {
	for _, site := range p.sites() {
		if cm := site.identity(p.id); cm != nil && site.kindOf(cm) == configmap.Peer {
			t, _ := site.trustIn(cm)
			return Route{p.other(site), t.address, t.webSocket}
		} else if cm != nil && site.kindOf(cm) == configmap.Authorized {
			route.Dialled = site
		}
	}
	return route
}

// RuleRoute returns the Route of one of the pair's RuleLinks, or the zero Route.
func (p *Pair) RuleRoute() Route {
	for _, id := range p.ruleLinkIDs() {
		for _, site := range p.sites() {
			if part := site.ruleLinks()[id]; part != nil && part.address != "" {
				return Route{p.other(site), part.address, part.webSocket}
			}
		}
	}
	return Route{}
}

// WriteIdentity drafts both halves. If the Route is the one that they have, it changes only the keys, so that further hops stay.
func (p *Pair) WriteIdentity(route Route) error {
	dialled, dialler := route.Dialled, p.other(route.Dialled)
	hops := "- " + strings.Join(quoteEach(route.hops(dialler.User, p.keptTrust(dialler).pins)), "\n- ") + "\n"
	if route == p.Route() {
		hops = dialler.withPins(dialler.identity(p.id), p.keptTrust(dialler).pins)[peer.HopsKey]
	}
	authorized := map[string]string{access.UserKey: dialler.User, access.AuthorizedKeysKey: keysText(p.keptTrust(dialled).keys)}
	if cm := dialled.identity(p.id); cm != nil && dialled.kindOf(cm) == configmap.Authorized {
		authorized = dialled.withKeys(cm, p.keptTrust(dialled).keys)
		authorized[access.UserKey] = dialler.User
	}
	return errors.Join(
		p.putIdentity(dialler, configmap.Peer, map[string]string{peer.UserKey: dialled.User, peer.HopsKey: hops}),
		p.putIdentity(dialled, configmap.Authorized, authorized))
}

func quoteEach(words []string) (quoted []string) {
	for _, word := range words {
		quoted = append(quoted, strings.TrimSuffix(strings.TrimPrefix(flowList(word), "["), "]"))
	}
	return quoted
}

// keptTrust returns the other site's keys, and those that a site trusts besides, because a rotation may have added them.
func (p *Pair) keptTrust(site *Site) trust {
	other := p.other(site)
	had, found := site.trustIn(site.identity(p.id))
	if found && !other.isTrustedBy(had) {
		site.note("it trusted none of the keys that %s has now, so those replace the old ones", other.Name)
		had = trust{}
	}
	return trust{pins: union(had.pins, other.Pins), keys: union(had.keys, other.ClientKeys)}
}

func (p *Pair) putIdentity(site *Site, kind configmap.Kind, data map[string]string) error {
	name := identityName(p.id)
	if cm := site.identity(p.id); cm != nil {
		name = cm.Name
	}
	annotations := map[string]string{knownAsAnnotation: site.User, namespaceAnnotation: p.other(site).settings.Namespace}
	return p.put(site, name, kind, data, annotations)
}

// put drafts one ConfigMap of the link.
func (p *Pair) put(site *Site, name string, kind configmap.Kind, data, annotations map[string]string) error {
	if cm := site.is[name]; cm != nil && cm.Labels[pairLabel] != p.id {
		return fmt.Errorf("%s: the ConfigMap %s exists and does not belong to this link", site.Name, name)
	}
	cm := site.put(name, kind, data)
	metav1.SetMetaDataLabel(&cm.ObjectMeta, pairLabel, p.id)
	for key, value := range annotations {
		metav1.SetMetaDataAnnotation(&cm.ObjectMeta, key, value)
	}
	if err := site.checkValid(cm); err != nil {
		return fmt.Errorf("%s: %w", site.Name, err)
	}
	return nil
}

func (d *Draft) parse(cm *corev1.ConfigMap) catalog.Item {
	return catalog.Parser{Settings: d.settings}.Parse(d.kindOf(cm), catalog.DocumentOf(cm))
}

func (d *Draft) checkValid(cm *corev1.ConfigMap) error {
	for _, problem := range d.parse(cm).Problems {
		if !problem.Warning {
			return errors.New(problem.String())
		}
	}
	return nil
}

// ruleLinkIDs returns those of the RuleLinks between the two sites, sorted.
func (p *Pair) ruleLinkIDs() (ids []string) {
	for _, site := range p.sites() {
		other := p.other(site)
		theirs := other.ruleLinks()
		for id, part := range site.ruleLinks() {
			if other.isTrustedBy(part.trust) || theirs[id] != nil && theirs[id].imports != part.imports {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// union keeps the order, in which later keys are newer.
func union(a, b []string) []string {
	all := slices.Clone(a)
	for _, item := range b {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}

// HasLinks reports whether the site has a ConfigMap that link wrote.
func (s *Site) HasLinks() bool {
	return s.labelled(pairLabel) != nil || s.labelled(ruleLinkLabel) != nil
}
