package edit

// This file writes a link in the form of the first release: each Service has a rule, fixed ports and a copy of the keys.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// ruleLinkLabel marks the ConfigMaps of one RuleLink, on both sides, with its ID. It is stored in clusters, so it cannot change.
// The first release deletes all that has this label together, so no ConfigMap that several Services need may have it.
const ruleLinkLabel = configmap.LinkLabel

// A RuleLink brings one Service from a site, the exporter, into another, by a rule with fixed ports.
type RuleLink struct {
	Origin types.NamespacedName // the exporter's Service
	Host   string               // that the exporter dials
	Ports  []discovery.Port     // WriteRuleLink chooses each TargetPort
	Import types.NamespacedName // the Service to create
	Route  Route

	// Login is the user that the dialling side logs in as. WriteRuleLink sets it.
	Login string

	// FirstPort is where the search for free ports begins.
	FirstPort uint16
	// BusyPorts are in use on the importer, whatever its ConfigMaps say.
	BusyPorts []uint16
}

// importName adds a hash if the Service's name has a dash, because a-b.c and a.b-c would share a name.
func importName(service types.NamespacedName) string {
	name := nameOf("link", service.Name, service.Namespace)
	if strings.Contains(service.Name, "-") {
		name += "-" + shortHash(service.String())
	}
	return name
}

// linkImport returns the ConfigMap with which a link imports a Service, or nil. It compares the data and not the name, because the
// first release could use one name for two Services.
func (d *Draft) linkImport(service types.NamespacedName) *corev1.ConfigMap {
	for _, cm := range d.labelled(ruleLinkLabel) {
		imported := types.NamespacedName{
			Name:      configmap.Word(cm.Data[imports.NameKey]),
			Namespace: cmp.Or(configmap.Word(cm.Data[imports.NamespaceKey]), d.settings.Namespace),
		}
		if imported == service {
			return cm
		}
	}
	return nil
}

// RuleLinkID returns the ID of the RuleLink that imports a Service, or "".
func (d *Draft) RuleLinkID(service types.NamespacedName) string {
	if cm := d.linkImport(service); cm != nil {
		return cm.Labels[ruleLinkLabel]
	}
	return ""
}

// WriteRuleLink drafts both sides, and fills in the link's target ports. An existing link keeps its ports.
func (p *Pair) WriteRuleLink(l *RuleLink) error {
	exporter, importer := p.From, p.To
	id := importer.RuleLinkID(l.Import)
	name, _ := importer.search(importName(l.Import), func(*corev1.ConfigMap) bool { return false })
	if existing := importer.linkImport(l.Import); existing == nil {
		id = ruleLinkID(importer.Pins[0], l.Import)
	} else if origin := existing.Annotations[originAnnotation]; origin != "" && origin != l.Origin.String() {
		return fmt.Errorf("the Service %s already comes from %s (choose another name with --as, or --undo that link)", l.Import, origin)
	} else {
		name = existing.Name
		exporter.noteIfLinkMissing(id)
	}
	if err := importer.choosePorts(l, id); err != nil {
		return err
	}
	dialled, dialler := l.Route.Dialled, p.other(l.Route.Dialled)
	exporterDials, action := dialler == exporter, access.Dial
	if exporterDials {
		action = access.Listen
	}
	user := access.Subject{Name: ruleLinkUserPrefix(dialler.Name) + shortHash(strings.Join(dialler.ClientKeys, "\n"))}
	keys, pins := dialler.ClientKeys, dialled.Pins
	// Repeating the command must not undo a step of a key rotation.
	if had := dialled.ruleLinks()[id]; had != nil && had.keys != nil && dialler.isTrustedBy(had.trust) {
		user.Name, keys = had.user, union(had.keys, keys)
	}
	if had := dialler.ruleLinks()[id]; had != nil && dialled.isTrustedBy(had.trust) {
		pins = union(had.pins, pins)
	}
	l.Login = user.Name
	hops := l.Route.hops(user.Name, pins)
	beyondHops := func(end string) string { return flowList(append([]string{end}, hops...)...) }
	var granted []string
	var rules, ports strings.Builder
	for _, port := range l.Ports {
		listen, target := ":"+strconv.Itoa(int(port.TargetPort)), net.JoinHostPort(l.Host, strconv.Itoa(int(port.Port)))
		bind, proxy, grant := flowList(listen), beyondHops(target), target
		if exporterDials {
			bind, proxy, grant = beyondHops(listen), flowList(target), listen
		}
		granted = append(granted, grant)
		fmt.Fprintf(&rules, "- bind: %s\n  proxy: %s\n", bind, proxy)
		fmt.Fprintf(&ports, "- {name: %q, port: %d, targetPort: %d}\n", port.Name, port.Port, port.TargetPort)
	}

	exporter.deleteRuleLink(id)
	importer.deleteRuleLink(id)
	prefix := nameOf("link", l.Import.Name, id)
	grantText := entryText(user, patternsField(action, granted), time.Time{})
	err := errors.Join(
		importer.putLinked(id, name, configmap.Service, map[string]string{
			imports.NameKey: l.Import.Name, imports.NamespaceKey: l.Import.Namespace, imports.PortsKey: ports.String(),
		}),
		dialled.putLinked(id, prefix+"-keys", configmap.Authorized, map[string]string{
			access.UserKey: user.Name, access.AuthorizedKeysKey: keysText(keys),
		}),
		dialled.putLinked(id, prefix+"-grant", configmap.Allows, map[string]string{access.AllowsKey: grantText}),
		dialler.putLinked(id, prefix+"-rules", configmap.Rules, map[string]string{rule.TunnelKey: rules.String()}))
	if err == nil {
		metav1.SetMetaDataAnnotation(&importer.is[name].ObjectMeta, originAnnotation, l.Origin.String())
	}
	return err
}

// noteIfLinkMissing warns if the exporter has no ConfigMap of a link that the importer has.
func (d *Draft) noteIfLinkMissing(id string) {
	for _, cm := range d.is {
		if cm.Labels[ruleLinkLabel] == id {
			return
		}
	}
	d.note("it had no part of this link: if another cluster has, delete the ConfigMaps labelled %s=%s there", ruleLinkLabel, id)
}

func (d *Draft) putLinked(id, name string, kind configmap.Kind, data map[string]string) error {
	if d.is[name] != nil {
		return fmt.Errorf("the ConfigMap %s exists and does not belong to this link", name)
	}
	cm := d.put(name, kind, data)
	metav1.SetMetaDataLabel(&cm.ObjectMeta, ruleLinkLabel, id)
	return d.checkValid(cm)
}

func ruleLinkID(importerPin string, imported types.NamespacedName) string {
	return shortHash(importerPin+imported.String()) + shortHash(imported.String()+importerPin)
}

func ruleLinkUserPrefix(site string) string {
	return access.LinkPrefix + nameOf(strings.ToLower(site)) + "-"
}

// A ruleLinkPart is what one site has of a RuleLink.
type ruleLinkPart struct {
	trust
	configMaps []string
	imports    bool
}

// ruleLinks returns the site's parts by their IDs.
func (d *Draft) ruleLinks() map[string]*ruleLinkPart {
	parts := map[string]*ruleLinkPart{}
	for _, cm := range d.labelled(ruleLinkLabel) {
		id := cm.Labels[ruleLinkLabel]
		part := cmp.Or(parts[id], &ruleLinkPart{})
		parts[id], part.configMaps = part, append(part.configMaps, cm.Name)
		part.imports = part.imports || d.kindOf(cm) == configmap.Service
		if t, found := d.trustIn(cm); found {
			part.trust = t
		}
	}
	return parts
}

// leadsElsewhere reports, with a note, that a site now imports from a third one, while the other site still has its part of the
// RuleLink that this has replaced. The two have one ID, which does not depend on the exporter.
func (p *Pair) leadsElsewhere(site *Site, id string) bool {
	other := p.other(site)
	part := site.ruleLinks()[id]
	if part == nil || !part.imports || part.pins == nil && part.keys == nil || other.ruleLinks()[id] == nil || other.isTrustedBy(part.trust) {
		return false
	}
	site.note("the ConfigMaps labelled %s=%s stay as they are: they lead to %s, and have no key of %s",
		ruleLinkLabel, id, part.otherSite(), other.Name)
	return true
}

// deleteRuleLink deletes the ConfigMaps of a RuleLink on one side.
func (d *Draft) deleteRuleLink(id string) {
	for _, cm := range d.labelled(ruleLinkLabel) {
		if cm.Labels[ruleLinkLabel] == id {
			d.set(cm.Name, nil)
		}
	}
}

func (d *Draft) choosePorts(l *RuleLink, id string) error {
	c := d.catalog()
	taken := maps.Clone(c.Table.RulePorts)
	maps.Copy(taken, c.Table.ImportPorts)
	for _, port := range l.BusyPorts {
		taken[port] = true
	}
	kept := map[uint16]uint16{}
	for _, item := range c.Items {
		for _, entry := range item.Entries {
			for _, pattern := range entry.Listen {
				taken[pattern.OnlyPort()] = true
			}
		}
		if item.FromPeer != nil && item.FromPeer.Service == l.Import {
			return fmt.Errorf("%s already imports the Service %s (choose another name with --as, or --undo that link)", item.Name, l.Import)
		}
		if item.Import == nil || item.Import.Service != l.Import {
			continue
		} else if d.is[item.Name].Labels[ruleLinkLabel] != id {
			return fmt.Errorf("%s already imports the Service %s (choose another name with --as)", item.Name, l.Import)
		}
		for _, port := range item.Import.Ports {
			kept[port.Port] = port.TargetPort
		}
	}
	next := max(l.FirstPort, 1)
	for i, port := range l.Ports {
		for taken[next] && next != 0 {
			next++
		}
		l.Ports[i].TargetPort = kept[port.Port]
		if kept[port.Port] == 0 {
			l.Ports[i].TargetPort, taken[next] = next, true
		}
	}
	return nil
}
