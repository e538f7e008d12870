package imports

import (
	"path"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
)

// The further data keys of a service ConfigMap that names a peer.
const (
	PeerKey        = "peer"
	PeerServiceKey = "peer_service"
	PeerHostKey    = "peer_host"
)

// A FromPeer is an import that names a linked site and Services there. The gateway chooses its ports.
type FromPeer struct {
	ConfigMap string
	Peer      string // the site's user
	// Origin is the Service at the site. With * in its Name, it stands for all that the site offers under such names.
	Origin service.Name
	// Host, if set, is what the site dials in place of the Origin's name.
	Host string
	// Service has no Name if the Origin has a *.
	Service types.NamespacedName
	// Ports are nil if they are those that the site offers.
	Ports []service.Port
}

// NamesPeer reports whether a service ConfigMap is one for ParseFromPeer.
func NamesPeer(doc configmap.Document) bool {
	return strings.TrimSpace(doc.Text(PeerKey)+doc.Text(PeerServiceKey)+doc.Text(PeerHostKey)) != ""
}

// Exact reports whether the import names one Service.
func (f *FromPeer) Exact() bool { return !strings.Contains(f.Origin.Name, "*") }

// Covers reports whether the import asks for a Service of its peer.
func (f *FromPeer) Covers(origin service.Name) bool {
	matches, _ := path.Match(f.Origin.Name, origin.Name) // * is the only special character that the parser lets through
	return matches && origin.Namespace == f.Origin.Namespace
}

// ParseFromPeer returns nil for a ConfigMap that is invalid.
func ParseFromPeer(doc configmap.Document, options Options) (*FromPeer, []configmap.Problem) {
	p := parser{Report: configmap.Report{ConfigMap: doc.Name}, choosesTargetPorts: true}
	doc.Check(&p.Report, PeerKey, PeerServiceKey, PeerHostKey, NameKey, NamespaceKey, PortsKey)
	word := func(key string) string { return configmap.Word(doc.Text(key)) }
	f := &FromPeer{ConfigMap: doc.Name, Peer: word(PeerKey), Origin: p.parseOrigin(word(PeerServiceKey))}
	if f.Peer == "" {
		p.Errorf(configmap.Place{Key: PeerKey}, "is missing (name the user that the other site is here)")
	} else if err := access.CheckName(f.Peer); err != nil {
		p.Errorf(configmap.Place{Key: PeerKey}, "%v", err)
	}
	f.Service.Namespace = p.parseNamespace(word(NamespaceKey), options)

	for _, key := range []string{NameKey, PortsKey, PeerHostKey} {
		if !f.Exact() && word(key) != "" {
			p.Errorf(configmap.Place{Key: key}, "cannot go with a * in %s, whose Services keep their own names and ports", PeerServiceKey)
		}
	}
	if f.Exact() && f.Origin.Name != "" {
		f.Service.Name = f.Origin.Name
		if name := word(NameKey); name != "" {
			f.Service.Name = name
		}
		p.checkName(f.Service.Name)
	}
	if f.Exact() && word(PortsKey) != "" {
		for _, port := range p.parsePorts(doc.Text(PortsKey), doc.Limits) {
			f.Ports = append(f.Ports, service.Port{Name: port.Name, Number: port.Port})
		}
	}
	if host := word(PeerHostKey); f.Exact() && host != "" {
		f.Host = p.parseHost(host, word(PortsKey) != "")
	}
	if p.Errors() > 0 {
		return nil, p.Problems
	}
	return f, p.Problems
}

// dottedName allows nothing after the domain, so that a port or a second Service is not dropped unnoticed.
var dottedName = regexp.MustCompile(`^([^./]+)\.([^./]+)(?:\.svc(?:\.[-a-z0-9]+)*\.?)?$`)

// parseOrigin reads NAME.NAMESPACE, with or without .svc and the domain, or NAMESPACE/NAME. As in the commands, svc/ and service/ name
// the kind, and no namespace.
func (p *parser) parseOrigin(text string) service.Name {
	text = strings.ToLower(text)
	namespace, name, hasSlash := strings.Cut(text, "/")
	dotted := text
	if hasSlash && (namespace == "svc" || namespace == "service") {
		dotted, name = name, ""
	}
	if parts := dottedName.FindStringSubmatch(dotted); parts != nil && (parts[2] != "svc" || strings.Contains(dotted, ".svc.svc")) {
		name, namespace = parts[1], parts[2]
	}
	if service.IsLabel(strings.ReplaceAll(name, "*", "a")) && service.IsLabel(namespace) {
		return service.Name{Namespace: namespace, Name: name}
	}
	const form = `write NAME.NAMESPACE, or "*.NAMESPACE" for all that the peer offers there`
	if text == "" {
		p.Errorf(configmap.Place{Key: PeerServiceKey}, "is missing (%s)", form)
	} else {
		p.Errorf(configmap.Place{Key: PeerServiceKey}, "%.140q does not name a Service (%s)", text, form)
	}
	return service.Name{}
}

func (p *parser) parseHost(text string, hasPorts bool) string {
	target, err := address.TCP(text, 1)
	if err != nil {
		p.Errorf(configmap.Place{Key: PeerHostKey}, "%v", err)
	} else if !hasPorts {
		p.Errorf(configmap.Place{Key: PeerHostKey}, "needs %s, because a peer offers only Services", PortsKey)
	}
	return target.LookupName()
}
