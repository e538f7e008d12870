package edit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// linkLabel marks the ConfigMaps of one link, on both sides, with its ID. It is stored in clusters, so it cannot change.
const linkLabel = "postern.dev/link"

// originAnnotation, on a link's import, names the Service that it comes from. It is stored in clusters too.
const originAnnotation = "postern.dev/link-origin"

// A Link brings a Service from one cluster, the exporter, into another.
type Link struct {
	Origin types.NamespacedName // the exporter's Service
	Host   string               // that the exporter dials
	Ports  []discovery.Port     // WriteLink chooses each TargetPort
	Import types.NamespacedName // the Service to create

	// ExporterDials is set if the importer has the public address.
	ExporterDials bool
	Address       string   // of the side that is dialled
	WebSocket     string   // the URL that leads to that side, if it is not dialled at Address
	Pins          []string // of that side
	DiallerName   string   // for the dialling side's login
	DiallerKeys   []string

	// Login is the user that the dialling side logs in as. WriteLink sets it.
	Login string

	// ImporterKey distinguishes this importer from other importers of the same Service.
	ImporterKey string
	// FirstPort is where the search for free ports begins.
	FirstPort uint16
	// BusyPorts are in use on the importer, whatever its ConfigMaps say.
	BusyPorts []uint16
}

// SetAddress reads where the side that is dialled is reached: HOST:PORT, or the URL of its web port.
func (l *Link) SetAddress(text string) error {
	if strings.Contains(text, "://") {
		hop, err := rule.ParseWebSocket(text)
		l.Address, l.WebSocket = hop.Address.String(), hop.URL()
		return err
	}
	if at, err := address.Parse(text); err != nil || at.Host == "" {
		return fmt.Errorf("%q is not HOST:PORT or wss://HOST", text)
	}
	l.Address = text
	return nil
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
	for _, name := range slices.Sorted(maps.Keys(d.is)) {
		cm := d.is[name]
		imported := types.NamespacedName{
			Name:      configmap.Word(cm.Data[imports.NameKey]),
			Namespace: cmp.Or(configmap.Word(cm.Data[imports.NamespaceKey]), d.settings.Namespace),
		}
		if cm.Labels[linkLabel] != "" && imported == service {
			return cm
		}
	}
	return nil
}

// LinkID returns the ID of the link that imports a Service, or "".
func (d *Draft) LinkID(service types.NamespacedName) string {
	if cm := d.linkImport(service); cm != nil {
		return cm.Labels[linkLabel]
	}
	return ""
}

// Imports reports whether any ConfigMap asks for a Service.
func (d *Draft) Imports(service types.NamespacedName) bool {
	return slices.ContainsFunc(d.catalog().Items, func(item catalog.Item) bool { return item.Import != nil && item.Import.Service == service })
}

// WriteLink drafts both sides, and fills in the link's target ports. An existing link keeps its ports.
func WriteLink(exporter, importer *Draft, l *Link) error {
	id := importer.LinkID(l.Import)
	name, _ := importer.search(importName(l.Import), func(*corev1.ConfigMap) bool { return false })
	if existing := importer.linkImport(l.Import); existing == nil {
		id = shortHash(l.ImporterKey+l.Import.String()) + shortHash(l.Import.String()+l.ImporterKey)
	} else if origin := existing.Annotations[originAnnotation]; origin != "" && origin != l.Origin.String() {
		return fmt.Errorf("the Service %s already comes from %s (choose another name with --as, or --undo that link)", l.Import, origin)
	} else {
		name = existing.Name
		exporter.NoteIfLinkMissing(id)
	}
	if err := importer.choosePorts(l, id); err != nil {
		return err
	}
	user := access.Subject{Name: "link-" + nameOf(strings.ToLower(l.DiallerName)) + "-" + shortHash(strings.Join(l.DiallerKeys, "\n"))}
	l.Login = user.Name
	hops := []string{fmt.Sprintf("ssh://%s@%s?host_key=%s", user, l.Address, strings.Join(l.Pins, "&host_key="))}
	if l.WebSocket != "" {
		hops = append(hops, l.WebSocket)
	}
	beyondHops := func(end string) string { return flowList(append([]string{end}, hops...)...) }
	dialler, dialled, action := importer, exporter, access.Dial
	if l.ExporterDials {
		dialler, dialled, action = exporter, importer, access.Listen
	}
	var granted []string
	var rules, ports strings.Builder
	for _, port := range l.Ports {
		listen, target := ":"+strconv.Itoa(int(port.TargetPort)), net.JoinHostPort(l.Host, strconv.Itoa(int(port.Port)))
		bind, proxy, grant := flowList(listen), beyondHops(target), target
		if l.ExporterDials {
			bind, proxy, grant = beyondHops(listen), flowList(target), listen
		}
		granted = append(granted, grant)
		fmt.Fprintf(&rules, "- bind: %s\n  proxy: %s\n", bind, proxy)
		fmt.Fprintf(&ports, "- {name: %q, port: %d, targetPort: %d}\n", port.Name, port.Port, port.TargetPort)
	}

	exporter.Unlink(id)
	importer.Unlink(id)
	prefix := nameOf("link", l.Import.Name, id)
	grantText := entryText(user, patternsField(action, granted), time.Time{})
	err := errors.Join(
		importer.putLinked(id, name, configmap.Service, map[string]string{
			imports.NameKey: l.Import.Name, imports.NamespaceKey: l.Import.Namespace, imports.PortsKey: ports.String(),
		}),
		dialled.putLinked(id, prefix+"-keys", configmap.Authorized, map[string]string{
			access.UserKey: user.Name, access.AuthorizedKeysKey: strings.Join(l.DiallerKeys, "\n") + "\n",
		}),
		dialled.putLinked(id, prefix+"-grant", configmap.Allows, map[string]string{access.AllowsKey: grantText}),
		dialler.putLinked(id, prefix+"-rules", configmap.Rules, map[string]string{rule.TunnelKey: rules.String()}))
	if err == nil {
		metav1.SetMetaDataAnnotation(&importer.is[name].ObjectMeta, originAnnotation, l.Origin.String())
	}
	return err
}

// NoteIfLinkMissing warns if the exporter has no ConfigMap of a link that the importer has.
func (d *Draft) NoteIfLinkMissing(id string) {
	for _, cm := range d.is {
		if cm.Labels[linkLabel] == id {
			return
		}
	}
	d.note("it had no part of this link: if another cluster has, delete the ConfigMaps labelled %s=%s there", linkLabel, id)
}

func (d *Draft) putLinked(id, name string, kind configmap.Kind, data map[string]string) error {
	if d.is[name] != nil {
		return fmt.Errorf("the ConfigMap %s exists and does not belong to this link", name)
	}
	cm := d.put(name, kind, data)
	metav1.SetMetaDataLabel(&cm.ObjectMeta, linkLabel, id)
	for _, problem := range d.catalog().Item(name).Problems {
		if !problem.Warning {
			return errors.New(problem.String())
		}
	}
	return nil
}

// Unlink deletes the ConfigMaps of a link on one side.
func (d *Draft) Unlink(id string) {
	for _, name := range slices.Sorted(maps.Keys(d.is)) {
		if id != "" && d.is[name].Labels[linkLabel] == id {
			d.set(name, nil)
		}
	}
}

func (d *Draft) choosePorts(l *Link, id string) error {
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
		if item.Import == nil || item.Import.Service != l.Import {
			continue
		} else if d.is[item.Name].Labels[linkLabel] != id {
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
