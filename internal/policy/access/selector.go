package access

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// ServicesField is the field of an entry that picks Services by label.
const ServicesField = "services"

// AllServices is the selector that picks every Service of its namespace.
const AllServices = "*"

// A LabelSelector reports whether it picks an object that has these labels.
type LabelSelector func(labels map[string]string) bool

// A ServiceGrant is an item of an entry's services.
type ServiceGrant struct {
	Namespace string
	Selector  string   // as its author wrote it
	Ports     []string // names, numbers and ranges; nil for all

	text    string
	matches LabelSelector
	ports   []portRange
}

// A portRange is an item of ports. It has either a name or numbers.
type portRange struct {
	name      string
	low, high uint16
}

// String returns the grant as it is written in an entry.
func (g *ServiceGrant) String() string { return g.text }

// Picks reports whether the grant's namespace and selector match a Service, which may be nil.
func (g *ServiceGrant) Picks(svc *service.Service) bool {
	return svc != nil && svc.Name.Namespace == g.Namespace && g.matches(svc.Labels)
}

func (g *ServiceGrant) coversPort(port service.Port) bool {
	return g.ports == nil || slices.ContainsFunc(g.ports, func(r portRange) bool {
		return r.name != "" && r.name == port.Name || r.name == "" && r.low <= port.Number && port.Number <= r.high
	})
}

var (
	serviceFields = []string{"namespace", "selector", "ports"}
	portNumbers   = regexp.MustCompile(`^(\*|[-+0-9. ]+)$`)
)

// serviceGrants reads the value of services. An error in it voids the entry, as any other does.
func (p *allowsParser) serviceGrants(path string, node *yamltree.Node) (grants []*ServiceGrant) {
	if node.Kind == yamltree.List && node.Error != "" {
		p.Errorf(p.at(node.Line, path), "%s", node.Error)
	}
	for i, item := range node.Elements() {
		grants = append(grants, p.serviceGrant(fmt.Sprintf("%s[%d]", path, i), item))
	}
	return grants
}

func (p *allowsParser) serviceGrant(path string, node *yamltree.Node) *ServiceGrant {
	grant, errorsBefore := &ServiceGrant{}, p.Errors()
	if node.Kind != yamltree.Map || node.Error != "" {
		const example = `expected a mapping such as {namespace: payments, selector: "access=dev"}, found %s (a Service's name belongs in dial)`
		p.Errorf(p.at(node.Line, path), "%s", cmp.Or(node.Error, fmt.Sprintf(example, node.Kind)))
		return grant
	}
	for _, field := range node.Fields {
		var err error
		switch {
		case field.Error != "":
			err = errors.New(field.Error)
		case field.Key == "namespace":
			err = grant.setNamespace(field.Value)
		case field.Key == "selector":
			err = grant.setSelector(field.Value, p.ParseSelector)
		case field.Key == "ports":
			err = grant.setPorts(field.Value)
		case field.Value.Kind == yamltree.Null && strings.Contains(field.Key, "="):
			err = errors.New("unknown field (put quotes around a selector that contains a comma)")
		default:
			err = fmt.Errorf("unknown field (%s)", spelling.Suggest(field.Key, serviceFields))
		}
		if err != nil {
			p.Errorf(p.at(field.Line, path+"."+field.Key), "%v", err)
		}
	}
	switch at := p.at(node.Line, path); {
	case p.Errors() > errorsBefore:
	case grant.Namespace == "":
		p.Errorf(at, "has no namespace")
	case grant.Selector == "":
		p.Errorf(at, `has no selector (write selector: "*" for every Service of the namespace)`)
	case !p.Scope.Follows(grant.Namespace):
		p.Warnf(at, "grants nothing, because the gateway does not follow the Services of %s (see --service-namespaces)", grant.Namespace)
	}
	grant.text = fmt.Sprintf("{namespace: %s, selector: %q}", grant.Namespace, grant.Selector)
	if grant.Ports != nil {
		grant.text = fmt.Sprintf("{namespace: %s, selector: %q, ports: [%s]}", grant.Namespace, grant.Selector, strings.Join(grant.Ports, ", "))
	}
	return grant
}

func (g *ServiceGrant) setNamespace(node *yamltree.Node) error {
	text, err := node.Word("the name of one namespace")
	g.Namespace = strings.ToLower(text)
	if err == nil && !service.IsLabel(g.Namespace) {
		return fmt.Errorf("%.80q cannot name a namespace (write one item for each namespace)", text)
	}
	return err
}

func (g *ServiceGrant) setSelector(node *yamltree.Node, parse func(string) (LabelSelector, error)) (err error) {
	g.Selector, err = node.Word(`a label selector such as "access=dev", or "*"`)
	switch {
	case err != nil:
	case g.Selector == "":
		err = errors.New(`is empty (write "*" for every Service of the namespace)`)
	case g.Selector == AllServices:
		g.matches = func(map[string]string) bool { return true }
	case parse == nil:
		err = errors.New("label selectors cannot be read here")
	default:
		if g.matches, err = parse(g.Selector); err != nil {
			err = fmt.Errorf(`%.200q is not a label selector such as "access=dev": %.300s`, g.Selector, err.Error())
		}
	}
	return err
}

func (g *ServiceGrant) setPorts(node *yamltree.Node) error {
	if _, cause := node.FirstError(); cause != "" {
		return errors.New(cause)
	}
	if len(node.Elements()) == 0 {
		return errors.New("is empty (remove it to grant all ports)")
	}
	for _, item := range node.Elements() {
		text, err := item.Word("the name or the number of a port")
		port := portRange{name: strings.ToLower(text)}
		switch {
		case err != nil:
		case portNumbers.MatchString(text):
			port.name = ""
			port.low, port.high, err = parsePorts(text)
		case !service.IsLabel(port.name):
			err = fmt.Errorf("%.80q is neither the name nor the number of a port", text)
		}
		if err != nil {
			return err
		}
		g.Ports, g.ports = append(g.Ports, strings.ToLower(text)), append(g.ports, port)
	}
	return nil
}
