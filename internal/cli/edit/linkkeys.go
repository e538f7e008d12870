package edit

// This file reads and changes the keys by which one site of a link knows the other.

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/peer"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// A trust is what a ConfigMap says of the other site: where it is dialled and its pins, or its user and its client keys.
type trust struct {
	address, webSocket string
	pins               []string // in the order of the text
	user               string
	keys               []string // lines of authorized_keys
}

// trustIn reports false for a ConfigMap that is nil or has no keys.
func (d *Draft) trustIn(cm *corev1.ConfigMap) (t trust, found bool) {
	if cm == nil {
		return t, false
	}
	item := d.parse(cm)
	var routes []rule.Route
	if item.Peer != nil {
		routes = item.Peer.Routes
	}
	for _, r := range item.Rules {
		routes = append(routes, r.Routes()...)
	}
	for _, route := range routes {
		if len(route) == 0 {
			continue
		}
		gateway := route[len(route)-1]
		t.address, t.pins = gateway.Address.String(), union(t.pins, gateway.Pins)
		if len(route) > 1 && route[len(route)-2].IsWebSocket() {
			t.webSocket = route[len(route)-2].URL()
		}
	}
	text := cm.Data[peer.HopsKey] + cm.Data[rule.TunnelKey]
	slices.SortStableFunc(t.pins, func(a, b string) int { return strings.Index(text, a) - strings.Index(text, b) })
	if item.Kind == configmap.Authorized {
		t.user = peerUserIn(cm)
		for line := range strings.Lines(cm.Data[access.AuthorizedKeysKey]) {
			if line = strings.TrimSpace(line); fingerprintOf(line) != "" {
				t.keys = append(t.keys, line)
			}
		}
	}
	return t, t.pins != nil || t.keys != nil
}

// fingerprintOf returns "" for a line that has no key.
func fingerprintOf(line string) string {
	if key, err := access.ParseKeyLine(line); err == nil {
		return key.Fingerprint
	}
	return ""
}

func fingerprintsOf(lines []string) (fingerprints []string) {
	for _, line := range lines {
		fingerprints = union(fingerprints, []string{fingerprintOf(line)})
	}
	return fingerprints
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(item string) bool { return slices.Contains(b, item) })
}

func (s *Site) isTrustedBy(t trust) bool {
	return overlap(t.pins, s.HostKeys) || overlap(fingerprintsOf(t.keys), fingerprintsOf(s.ClientKeys))
}

func pinsText(pins []string) string { return "host_key=" + strings.Join(pins, "&host_key=") }

func keysText(lines []string) string { return strings.Join(lines, "\n") + "\n" }

var pinsOfOneHop = regexp.MustCompile(`host_key=[\w:+/=%]+(&host_key=[\w:+/=%]+)*`)

// withPins returns the data of a peer or a rules ConfigMap with other pins for the site's gateway. Those of further hops stay.
func (d *Draft) withPins(cm *corev1.ConfigMap, pins []string) map[string]string {
	had, _ := d.trustIn(cm)
	data := maps.Clone(cm.Data)
	for key, text := range data {
		data[key] = pinsOfOneHop.ReplaceAllStringFunc(text, func(written string) string {
			if slices.ContainsFunc(had.pins, func(pin string) bool { return strings.Contains(written, pin) }) {
				return pinsText(pins)
			}
			return written
		})
	}
	return data
}

// withKeys returns the data of an authorized ConfigMap with other keys. A key that stays keeps its line, with any options.
func (d *Draft) withKeys(cm *corev1.ConfigMap, keys []string) map[string]string {
	had, _ := d.trustIn(cm)
	wanted := fingerprintsOf(keys)
	lines := slices.DeleteFunc(slices.Clone(had.keys), func(line string) bool { return !slices.Contains(wanted, fingerprintOf(line)) })
	for _, line := range keys {
		if !slices.Contains(fingerprintsOf(lines), fingerprintOf(line)) {
			lines = append(lines, line)
		}
	}
	data := d.dataOf(cm.Name)
	if !slices.Equal(lines, had.keys) {
		data[access.AuthorizedKeysKey] = keysText(lines)
	}
	return data
}

// A KeyUpdate says which keys one site is to trust of the other, besides those that its replicas use.
type KeyUpdate struct {
	// NewHostKeys and NewClientKeys are lines of authorized_keys.
	NewHostKeys, NewClientKeys []string
}

// UpdatedKeys is what UpdateKeys has drafted. The keys are fingerprints.
type UpdatedKeys struct {
	// Found is false if To has no link to From.
	Found            bool
	Trusted, Dropped []string
}

// UpdateKeys makes To trust exactly the keys that From uses and the new ones, in the identity and in every RuleLink.
func (p *Pair) UpdateKeys(u KeyUpdate) (result UpdatedKeys) {
	site, other, ruleLinks := p.To, p.From, p.ruleLinkIDs()
	for _, cm := range slices.Concat(site.identities(), site.labelled(ruleLinkLabel)) {
		had, found := site.trustIn(cm)
		if !found || cm.Labels[pairLabel] != p.id && !slices.Contains(ruleLinks, cm.Labels[ruleLinkLabel]) {
			continue
		}
		if p.leadsElsewhere(site, cm.Labels[ruleLinkLabel]) {
			continue
		}
		p.noteMissingKey(had, u)
		var before, used, after []string
		if had.pins != nil {
			before, used = had.pins, other.HostKeys
			wanted := union(other.Pins, fingerprintsOf(u.NewHostKeys))
			unwanted := func(pin string) bool { return !slices.Contains(used, pin) && !slices.Contains(wanted, pin) }
			after = union(slices.DeleteFunc(slices.Clone(before), unwanted), wanted)
			site.put(cm.Name, site.kindOf(cm), site.withPins(cm, after))
		} else {
			keys := union(other.ClientKeys, u.NewClientKeys)
			before, used, after = fingerprintsOf(had.keys), fingerprintsOf(other.ClientKeys), fingerprintsOf(keys)
			site.put(cm.Name, site.kindOf(cm), site.withKeys(cm, keys))
		}
		result.Found, result.Trusted = true, union(result.Trusted, after)
		for i, key := range before {
			if slices.Contains(after, key) {
				continue
			}
			result.Dropped = union(result.Dropped, []string{key})
			if overlap(before[:i], used) {
				site.note("%s is dropped, although it was added after the key that %s uses: if %[2]s is yet to restart with it, add it again",
					key, other.Name)
			}
		}
	}
	p.noteOtherTrust()
	return result
}

// noteMissingKey warns if the new keys lack the kind that a link needs.
func (p *Pair) noteMissingKey(had trust, u KeyUpdate) {
	const note = "it knows %s by its %s key, so the link fails if that changes too (add --new-%[2]s-key)"
	if had.pins != nil && u.NewHostKeys == nil && u.NewClientKeys != nil {
		p.To.note(note, p.From.Name, "host")
	} else if had.keys != nil && u.NewClientKeys == nil && u.NewHostKeys != nil {
		p.To.note(note, p.From.Name, "client")
	}
}

// noteOtherTrust names what a rotation must change besides the ConfigMaps that UpdateKeys has drafted.
func (p *Pair) noteOtherTrust() {
	for _, name := range slices.Sorted(maps.Keys(p.To.is)) {
		if t, _ := p.To.trustIn(p.To.is[name]); p.From.isTrustedBy(t) && !slices.Contains(p.To.touched, name) {
			p.To.note("%s has a key of %s too, and link did not write it: change it by hand", name, p.From.Name)
		}
	}
	var others []string
	for _, cm := range p.From.identities() {
		if cm.Labels[pairLabel] != p.id {
			others = append(others, peerUserIn(cm))
		}
	}
	ours := p.ruleLinkIDs()
	for id, part := range p.From.ruleLinks() {
		if !slices.Contains(ours, id) {
			others = append(others, part.otherSite())
		}
	}
	if slices.Sort(others); others != nil {
		p.From.note("it is also linked to %s: repeat the command with each of those sites as --to", strings.Join(slices.Compact(others), ", "))
	}
}

// otherSite describes the site at the other end, for a message.
func (t trust) otherSite() string {
	if t.address != "" {
		return "the site at " + t.address
	}
	return t.user
}
