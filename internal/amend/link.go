package amend

import (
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
	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/imports"
	"github.com/postern-dev/postern/internal/rule"
)

// linkLabel marks the ConfigMaps of one link, on both sides, with its ID. It is stored.
const linkLabel = "postern.dev/link"

const firstLinkPort = 10001

// A Link brings a Service from one cluster, the exporter, into another.
type Link struct {
	Host   string               // that the exporter dials
	Ports  []discovery.Port     // TargetPort is chosen
	Import types.NamespacedName // the Service to make

	// ExporterDials is set if it is the importer that can be reached.
	ExporterDials bool
	Address       string   // of the side that is dialled
	Pins          []string // of that side
	DialerName    string   // for the dialling side's login
	DialerKeys    []string

	// ImporterKey tells this importer from others of the same Service.
	ImporterKey string
	// BusyPorts are in use on the importer, whatever its ConfigMaps say.
	BusyPorts []uint16
}

func importName(service types.NamespacedName) string {
	return nameOf("link", service.Name, service.Namespace)
}

// LinkID returns that of the link which imports a Service, or "".
func (d *Draft) LinkID(service types.NamespacedName) string {
	if cm := d.is[importName(service)]; cm != nil {
		return cm.Labels[linkLabel]
	}
	return ""
}

// WriteLink drafts both sides, and fills in the link's target ports. A link that
// exists keeps its own.
func WriteLink(exporter, importer *Draft, l *Link) error {
	id := importer.LinkID(l.Import)
	if id == "" {
		id = shortHash(l.ImporterKey+l.Import.String()) + shortHash(l.Import.String()+l.ImporterKey)
	}
	if err := importer.choosePorts(l, id); err != nil {
		return err
	}
	user := access.Subject{Name: "link-" + nameOf(strings.ToLower(l.DialerName)) + "-" + shortHash(strings.Join(l.DialerKeys, "\n"))}
	hop := fmt.Sprintf("ssh://%s@%s?host_key=%s", user, l.Address, strings.Join(l.Pins, "&host_key="))
	dialer, dialled, action := importer, exporter, access.Dial
	if l.ExporterDials {
		dialer, dialled, action = exporter, importer, access.Listen
	}
	var granted []string
	var rules, ports strings.Builder
	for _, port := range l.Ports {
		listen, target := ":"+strconv.Itoa(int(port.TargetPort)), net.JoinHostPort(l.Host, strconv.Itoa(int(port.Port)))
		bind, proxy, grant := flowList(listen), flowList(target, hop), target
		if l.ExporterDials {
			bind, proxy, grant = flowList(listen, hop), flowList(target), listen
		}
		granted = append(granted, grant)
		fmt.Fprintf(&rules, "- bind: %s\n  proxy: %s\n", bind, proxy)
		fmt.Fprintf(&ports, "- {name: %q, port: %d, targetPort: %d}\n", port.Name, port.Port, port.TargetPort)
	}

	exporter.Unlink(id)
	importer.Unlink(id)
	prefix := nameOf("link", l.Import.Name, id)
	return errors.Join(
		importer.putLinked(id, importName(l.Import), config.Service, map[string]string{
			imports.NameKey: l.Import.Name, imports.NamespaceKey: l.Import.Namespace, imports.PortsKey: ports.String(),
		}),
		dialled.putLinked(id, prefix+"-keys", config.Authorized, map[string]string{
			access.UserKey: user.Name, access.AuthorizedKeysKey: strings.Join(l.DialerKeys, "\n") + "\n",
		}),
		dialled.putLinked(id, prefix+"-grant", config.Allows, map[string]string{access.AllowsKey: entryText(user, action, granted, time.Time{})}),
		dialer.putLinked(id, prefix+"-rules", config.Rules, map[string]string{rule.TunnelKey: rules.String()}))
}

func (d *Draft) putLinked(id, name string, kind config.Kind, data map[string]string) error {
	if d.is[name] != nil {
		return fmt.Errorf("the ConfigMap %s exists and is not this link's", name)
	}
	cm := d.put(name, kind, data)
	metav1.SetMetaDataLabel(&cm.ObjectMeta, linkLabel, id)
	if problems := d.catalog().Item(name).Problems; config.Invalid(problems) {
		return errors.New(problems[0].String())
	}
	return nil
}

// Unlink deletes one side's share of a link.
func (d *Draft) Unlink(id string) {
	for _, cm := range slices.SortedFunc(maps.Values(d.is), func(a, b *corev1.ConfigMap) int { return strings.Compare(a.Name, b.Name) }) {
		if id != "" && cm.Labels[linkLabel] == id {
			d.set(cm.Name, nil)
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
	next := uint16(firstLinkPort)
	for i, port := range l.Ports {
		for taken[next] && next != 0 {
			next++
		}
		if l.Ports[i].TargetPort = kept[port.Port]; kept[port.Port] == 0 {
			l.Ports[i].TargetPort, taken[next] = next, true
		}
	}
	return nil
}
