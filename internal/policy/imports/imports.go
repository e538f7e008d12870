// Package imports parses ConfigMaps of the kind service, which give Service names to the gateway's ports. It does no I/O, and
// must not import a Kubernetes client or the data plane.
package imports

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// The data keys of a service ConfigMap.
const (
	NameKey      = "import_service_name"
	NamespaceKey = "import_service_namespace"
	PortsKey     = "ports"
)

// AnyNamespace allows every namespace when it is in Options.Namespaces.
const AnyNamespace = "*"

const maxPorts = 100

// Options are the gateway's settings that affect which imports are valid.
type Options struct {
	Namespace  string   // the gateway's
	Namespaces []string // other namespaces that it may write to
}

// Parse returns nil for a ConfigMap that is invalid.
func Parse(doc configmap.Document, options Options) (*discovery.Import, []configmap.Problem) {
	p := parser{Report: configmap.Report{ConfigMap: doc.Name}}
	doc.Check(&p.Report, NameKey, NamespaceKey, PortsKey, PeerKey, PeerServiceKey, PeerHostKey,
		"export_hub_name", "export_service_name", "export_service_namespace")
	word := func(key string) string { return configmap.Word(doc.Text(key)) }
	imported := &discovery.Import{ConfigMap: doc.Name, Link: doc.Link()}
	imported.Service.Name = word(NameKey)
	p.checkName(imported.Service.Name)
	imported.Service.Namespace = p.parseNamespace(word(NamespaceKey), options)
	imported.Ports = p.parsePorts(doc.Text(PortsKey), doc.Limits)
	if p.Errors() > 0 {
		return nil, p.Problems
	}
	return imported, p.Problems
}

type parser struct {
	configmap.Report
	choosesTargetPorts bool // the gateway does
}

func (p *parser) checkName(name string) {
	if name == "" {
		p.Errorf(configmap.Place{Key: NameKey}, "is missing (name the Service to make)")
	} else if validation.IsDNS1035Label(name) != nil {
		p.Errorf(configmap.Place{Key: NameKey},
			"%.80q cannot name a Service (use up to 63 lower-case letters, digits and dashes, a letter first)", name)
	}
}

func (p *parser) parseNamespace(text string, options Options) string {
	namespace := cmp.Or(text, options.Namespace)
	switch {
	case namespace == options.Namespace:
	case validation.IsDNS1123Label(namespace) != nil:
		p.Errorf(configmap.Place{Key: NamespaceKey}, "%.80q cannot name a namespace", namespace)
	case !slices.Contains(options.Namespaces, namespace) && !slices.Contains(options.Namespaces, AnyNamespace):
		p.Errorf(configmap.Place{Key: NamespaceKey},
			"the gateway may not import into %s (add it to --import-namespaces, and give it the rights there)", namespace)
	}
	return namespace
}

func (p *parser) fail(line int, path string, err error) {
	p.Errorf(configmap.Place{Key: PortsKey, Line: line, Path: path}, "%v", err)
}

func (p *parser) parsePorts(text string, limits configmap.Limits) (ports []discovery.Port) {
	root, err := yamltree.ParseOne(text, limits)
	switch {
	case err != nil:
		p.fail(err.Line, "", errors.New(err.Cause))
	case len(root.Elements()) == 0 && p.choosesTargetPorts:
		p.fail(0, "", errors.New(`is empty (write it like [{"port": 5432}], or remove it to follow the peer's offer)`))
	case len(root.Elements()) == 0:
		p.fail(0, "", errors.New(`is missing (write it like [{"port": 5432, "targetPort": 10001}])`))
	case len(root.Elements()) > maxPorts:
		p.fail(0, "", fmt.Errorf("has more than %d ports", maxPorts))
	default:
		if line, cause := root.FirstError(); cause != "" {
			p.fail(line, "", errors.New(cause))
			return nil
		}
		for i, item := range root.Elements() {
			path, errorsBefore := fmt.Sprintf("[%d]", i), p.Errors()
			port := p.parsePort(path, item)
			for _, other := range ports {
				if clash := port.Clash(other); clash != "" && p.Errors() == errorsBefore {
					p.fail(item.Line, path, errors.New(clash))
				}
			}
			if p.Errors() == errorsBefore {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

func (p *parser) parsePort(path string, item *yamltree.Node) (port discovery.Port) {
	if item.Kind != yamltree.Map && p.choosesTargetPorts {
		p.fail(item.Line, path, fmt.Errorf("expected a mapping such as {name: pg, port: 5432}, found %s", item.Kind))
		return port
	} else if item.Kind != yamltree.Map {
		p.fail(item.Line, path, fmt.Errorf("expected a mapping with port and targetPort, found %s", item.Kind))
		return port
	}
	errorsBefore := p.Errors()
	for _, field := range item.Fields {
		if field.Value.Kind == yamltree.Null && (field.Key == "name" || field.Key == "protocol") {
			continue
		}
		text, err := field.Value.Word("a word or a number")
		if err == nil {
			err = setField(&port, field.Key, text)
		}
		if err != nil {
			p.fail(field.Line, path+"."+field.Key, err)
		}
	}
	switch {
	case p.Errors() > errorsBefore:
	case p.choosesTargetPorts && (port.Port == 0 || port.TargetPort != 0):
		p.fail(item.Line, path, errors.New("needs port and no targetPort, which the gateway chooses for an import that names a peer"))
	case !p.choosesTargetPorts && (port.Port == 0 || port.TargetPort == 0):
		p.fail(item.Line, path, errors.New("needs both port, which clients dial, and targetPort, on which the gateway listens"))
	}
	return port
}

func setField(port *discovery.Port, key, text string) (err error) {
	switch key {
	case "name":
		port.Name = text
		if text != "" && validation.IsDNS1123Label(text) != nil {
			err = fmt.Errorf("%.80q cannot name a port (use lower-case letters, digits and dashes)", text)
		}
	case "port":
		port.Port, err = address.Port(text)
	case "targetPort":
		port.TargetPort, err = address.Port(text)
	case "protocol":
		if text != "" && !strings.EqualFold(text, "TCP") {
			err = fmt.Errorf("%.20q cannot be imported: postern carries only TCP", text)
		}
	default:
		err = fmt.Errorf("unknown field (%s)", spelling.Suggest(key, []string{"name", "port", "protocol", "targetPort"}))
	}
	return err
}
