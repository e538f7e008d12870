package edit

// This file removes Services from a link, or the whole link, also if only one of the two sites can be read.

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// An Unshare names a Service or a selector to remove. A namespace is empty if it is the default of a site that is Gone.
type Unshare struct {
	Origin, Import types.NamespacedName
	Selector       string
	// OriginGiven means that the operator wrote the Origin's namespace, and ImportGiven that they chose the Import.
	OriginGiven, ImportGiven bool
}

// An Undo drafts the removal of a link, or of parts of it.
type Undo struct {
	*Pair
	// Removed describes each thing that goes.
	Removed []string
	// LeftNames and LeftLabels are the names and the labels of the ConfigMaps that remain at a site that is Gone.
	LeftNames, LeftLabels []string
	// GoneNamespace is that site's namespace, if the other has recorded it.
	GoneNamespace string

	ruleLinkIDs    []string
	removedOrigins []string
}

// NewUndo attributes to a site that is Gone what the other has recorded under its name, or dials at goneAt, which may be empty.
func (p *Pair) NewUndo(goneAt string) (*Undo, error) {
	u := &Undo{Pair: p, ruleLinkIDs: p.ruleLinkIDs()}
	for _, gone := range p.sites() {
		if !gone.Gone {
			continue
		}
		site := p.other(gone)
		var named []*corev1.ConfigMap
		for _, cm := range site.identities() {
			t, _ := site.trustIn(cm)
			if user := peerUserIn(cm); user == gone.Name || user == userOf(gone.Name, cm.Labels[pairLabel]) || goneAt != "" && t.address == goneAt {
				named = append(named, cm)
			}
		}
		if len(named) > 1 {
			return nil, errSeveralCalled(site, gone, usersIn(named))
		}
		var known trust
		if named != nil {
			p.adopt(named[0].Labels[pairLabel])
			known, _ = site.trustIn(named[0])
			u.GoneNamespace = named[0].Annotations[namespaceAnnotation]
		}
		if err := u.attributeRuleLinks(site, known, goneAt); err != nil {
			return nil, err
		}
	}
	return u, nil
}

// attributeRuleLinks adds the site's RuleLinks that have the name, the known keys or the address of the site that is Gone.
func (u *Undo) attributeRuleLinks(site *Site, known trust, goneAt string) error {
	gone := u.other(site)
	var namesakes []string
	for id, part := range site.ruleLinks() {
		hash, hasPrefix := strings.CutPrefix(part.user, ruleLinkUserPrefix(gone.Name))
		sameKeys := overlap(part.pins, known.pins) || overlap(fingerprintsOf(part.keys), fingerprintsOf(known.keys))
		hasName := hasPrefix && len(hash) == len(shortHash(""))
		if hasName {
			namesakes = union(namesakes, []string{part.user})
		}
		if hasName || part.user == gone.Name || sameKeys || goneAt != "" && part.address == goneAt {
			u.ruleLinkIDs = append(u.ruleLinkIDs, id)
		}
	}
	if len(namesakes) > 1 {
		return errSeveralCalled(site, gone, slices.Sorted(slices.Values(namesakes)))
	}
	slices.Sort(u.ruleLinkIDs)
	return nil
}

func errSeveralCalled(site, gone *Site, users []string) error {
	return fmt.Errorf("%s has several links to sites called %s (in place of that context, give one of %s)",
		site.Name, gone.Name, strings.Join(users, ", "))
}

func usersIn(identities []*corev1.ConfigMap) (users []string) {
	for _, cm := range identities {
		users = append(users, peerUserIn(cm))
	}
	return users
}

// shares returns the grants and the imports of the link at a site.
func (u *Undo) shares(site *Site) []*corev1.ConfigMap {
	return slices.DeleteFunc(site.labelled(pairLabel), func(cm *corev1.ConfigMap) bool {
		return cm.Labels[pairLabel] != u.id || cm.Annotations[originAnnotation] == ""
	})
}

func isGrant(share *corev1.ConfigMap) bool { return strings.HasSuffix(share.Name, grantSuffix) }

// Everything removes the link, with all that it shares in either direction.
func (u *Undo) Everything() {
	for _, site := range u.sites() {
		for _, cm := range u.shares(site) {
			u.removeShare(site, cm)
		}
	}
	for _, id := range u.ruleLinkIDs {
		u.removeRuleLink(id)
	}
	if u.removeIdentity() {
		for _, site := range u.sites() {
			if users := u.handWritten(site); users != nil {
				site.note("%s, which link did not write, can no longer use the link: delete that too", strings.Join(users, ", "))
			}
		}
	}
}

// Share removes a Service or a selector, and reports whether the link had it.
func (u *Undo) Share(what Unshare) bool {
	is := func(cm *corev1.ConfigMap, annotation string, name types.NamespacedName) bool {
		namespace, short, _ := strings.Cut(cm.Annotations[annotation], "/")
		return short == name.Name && (name.Namespace == "" || name.Namespace == namespace)
	}
	id := u.findRuleLink(what.Import)
	if cm := u.To.linkImport(what.Import); cm != nil && what.OriginGiven && !what.ImportGiven &&
		cm.Annotations[originAnnotation] != "" && !is(cm, originAnnotation, what.Origin) {
		id = "" // it imports a Service of that name from another namespace
	}
	hasRuleLink := slices.Contains(u.ruleLinkIDs, id)
	// Each attempt is tried only if the one before finds nothing, and none guesses if a RuleLink has the very import.
	attempts := []struct{ applies, byOrigin, byImport bool }{
		{true, true, true}, {!hasRuleLink && !what.ImportGiven, true, false}, {!what.OriginGiven && what.Selector == "", false, true},
	}
	found := false
	for _, by := range attempts {
		if found || !by.applies {
			continue
		}
		for _, site := range u.sites() {
			for _, cm := range u.shares(site) {
				if isGrant(cm) == (site == u.From) && cm.Annotations[selectorAnnotation] == canonicalSelector(what.Selector) &&
					(!by.byOrigin || is(cm, originAnnotation, what.Origin)) && (!by.byImport || is(cm, importAnnotation, what.Import)) {
					u.removeShare(site, cm)
					found = true
				}
			}
		}
	}
	if id != "" && (!found || hasRuleLink) {
		u.removeRuleLink(id)
		return true
	}
	return found
}

// NoteStillShared names the grants that remain at From and may cover a Service whose own grant was removed.
func (u *Undo) NoteStillShared() {
	for _, origin := range u.removedOrigins {
		namespace, name, _ := strings.Cut(origin, "/")
		for _, cm := range u.shares(u.From) {
			switch stays := cm.Annotations[originAnnotation]; {
			case !isGrant(cm) || name == EveryService:
			case stays == origin:
				u.From.note("%s is still shared, as %s", origin, cm.Annotations[importAnnotation])
			case stays == namespace+"/"+EveryService:
				u.From.note("%s is still shared if the selector %q picks it", origin, cm.Annotations[selectorAnnotation])
			}
		}
	}
}

// findRuleLink goes by the import, which only one link can have. Without that, it goes by the names of the exporter's ConfigMaps.
func (u *Undo) findRuleLink(imported types.NamespacedName) string {
	if id := u.To.RuleLinkID(imported); id != "" || imported.Name == EveryService {
		return id
	}
	var found []string
	parts, importerParts := u.From.ruleLinks(), u.To.ruleLinks()
	for _, id := range u.ruleLinkIDs {
		part := parts[id]
		isTheirs := u.To.Gone || importerParts[id] == nil
		if part != nil && !part.imports && isTheirs && strings.HasPrefix(part.configMaps[0], nameOf("link", imported.Name, id)+"-") {
			found = append(found, id)
		}
	}
	if len(found) > 1 {
		u.From.note("several links export a Service as %s: delete the ConfigMaps of the right one by its label %s, which is one of %s",
			imported.Name, ruleLinkLabel, strings.Join(found, ", "))
	}
	if len(found) != 1 {
		return ""
	}
	return found[0]
}

func (u *Undo) removeShare(site *Site, cm *corev1.ConfigMap) {
	site.set(cm.Name, nil)
	exporter, importer, counterpart := site, u.other(site), strings.TrimSuffix(cm.Name, grantSuffix)+importSuffix
	if !isGrant(cm) {
		exporter, importer, counterpart = importer, exporter, strings.TrimSuffix(cm.Name, importSuffix)+grantSuffix
	}
	if u.other(site).Gone {
		u.LeftNames = append(u.LeftNames, counterpart)
	}
	u.removedOrigins = union(u.removedOrigins, []string{cm.Annotations[originAnnotation]})
	what := "the Service " + cm.Annotations[originAnnotation]
	if selector := cm.Annotations[selectorAnnotation]; selector != "" {
		what = fmt.Sprintf("the selector %q in %s", selector, strings.TrimSuffix(cm.Annotations[originAnnotation], "/"+EveryService))
	}
	u.Removed = union(u.Removed, []string{fmt.Sprintf("%s, from %s to %s", what, exporter.Name, importer.Name)})
}

func (u *Undo) removeRuleLink(id string) {
	what := "the link labelled " + ruleLinkLabel + "=" + id
	for _, site := range slices.DeleteFunc(u.sites(), func(site *Site) bool { return u.leadsElsewhere(site, id) }) {
		for _, cm := range site.labelled(ruleLinkLabel) {
			if origin := cm.Annotations[originAnnotation]; cm.Labels[ruleLinkLabel] == id && origin != "" {
				what = fmt.Sprintf("the Service %s, imported into %s", origin, site.Name)
			}
		}
		if site.Gone {
			u.LeftLabels = append(u.LeftLabels, ruleLinkLabel+"="+id)
		} else if site == u.From {
			site.noteIfLinkMissing(id)
		}
		site.deleteRuleLink(id)
	}
	u.Removed = append(u.Removed, what)
}

// IdentityIfUnused removes the identity if nothing is shared over it any more. It reports whether the identity stays for a Share.
func (u *Undo) IdentityIfUnused() (shared bool) {
	if len(u.shares(u.From))+len(u.shares(u.To)) > 0 {
		return true
	}
	used := false
	for _, site := range u.sites() {
		if users := u.handWritten(site); users != nil && site.identity(u.id) != nil {
			site.note("the link stays, because it is used by %s (--undo with no Service removes it)", strings.Join(users, ", "))
			used = true
		}
	}
	if !used {
		u.removeIdentity()
	}
	return false
}

func (u *Undo) removeIdentity() (found bool) {
	for _, site := range u.sites() {
		if cm := site.identity(u.id); cm != nil {
			site.set(cm.Name, nil)
			found = true
			if u.other(site).Gone {
				u.LeftNames = append(u.LeftNames, identityName(u.id))
			}
		}
	}
	if found {
		u.Removed = append(u.Removed, fmt.Sprintf("the link between %s and %s", u.From.Name, u.To.Name))
	}
	return found
}

// handWritten returns the ConfigMaps outside the link that grant something to the other site, import from it, or log in to it.
func (u *Undo) handWritten(site *Site) (names []string) {
	user := u.other(site).User
	grants := func(e *access.Entry) bool {
		return e.Subject == access.Subject{Name: user} && len(e.Dial)+len(e.Listen)+len(e.Services) > 0
	}
	logsIn := func(r rule.Rule) bool {
		return slices.ContainsFunc(slices.Concat(r.Routes()...), func(hop rule.Hop) bool { return hop.User == site.User })
	}
	uses := func(item catalog.Item) bool {
		return item.Kind == configmap.Service && item.FromPeer != nil && item.FromPeer.Peer == user ||
			slices.ContainsFunc(item.Entries, grants) || slices.ContainsFunc(item.Rules, logsIn)
	}
	for _, item := range site.catalog().Items {
		if uses(item) {
			names = append(names, item.Name)
		}
	}
	slices.Sort(names)
	return names
}

// NoteUnattributed lists the links of a site that may lead to the other one, although nothing proves it.
func (u *Undo) NoteUnattributed() {
	for _, site := range u.sites() {
		other := u.other(site)
		unproven := slices.DeleteFunc(site.identities(), func(cm *corev1.ConfigMap) bool {
			id := cm.Labels[pairLabel]
			return id == u.id || !other.Gone && peerUserIn(cm) != userOf(other.Name, id)
		})
		if len(unproven) > 0 && u.Removed == nil {
			site.note("it has a link to %s: if that is the site you mean, give that name in place of the context %s",
				strings.Join(usersIn(unproven), ", "), other.Name)
		}
		parts := site.ruleLinks()
		for _, id := range slices.Sorted(maps.Keys(parts)) {
			if other.Gone && !slices.Contains(u.ruleLinkIDs, id) {
				site.note("%s stay: they lead to %s, and if that is %s, delete the ConfigMaps labelled %s=%s",
					strings.Join(parts[id].configMaps, ", "), parts[id].otherSite(), other.Name, ruleLinkLabel, id)
			}
		}
	}
}
