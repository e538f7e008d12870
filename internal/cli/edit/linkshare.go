package edit

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
)

// EveryService is the Name in the Origin and the Import of a Share that has a selector.
const EveryService = "*"

// The ends of the names of a Share's two ConfigMaps. They are stored, so they cannot change.
const grantSuffix, importSuffix = "-grant", "-import"

// A Share is one Service, or those that a selector picks, on a link. It has a grant and an import of its own, so that no command
// overwrites what another has written or printed.
type Share struct {
	Origin, Import types.NamespacedName

	// Host is what the exporter dials, if that is not the Origin.
	Host  string
	Ports []discovery.Port
	// Headless makes the import follow the offer, which has the pods.
	Headless bool

	Selector      string
	SelectedPorts []string // nil for all

	// GrantName and ImportName are those of the ConfigMaps. WriteShare sets them.
	GrantName, ImportName string
}

// Target returns the host that the exporter dials.
func (s *Share) Target() string { return cmp.Or(s.Host, s.Origin.Name+"."+s.Origin.Namespace+".svc") }

// canonicalSelector makes the order and the spaces of a selector irrelevant.
func canonicalSelector(text string) string {
	if selector, err := labels.Parse(text); err == nil {
		return strings.ReplaceAll(selector.String(), "==", "=")
	}
	return strings.TrimSpace(text)
}

// WriteShare drafts the grant at From and the import at To.
func (p *Pair) WriteShare(s *Share) error {
	selector := canonicalSelector(s.Selector)
	annotations := map[string]string{originAnnotation: s.Origin.String(), importAnnotation: s.Import.String()}
	data := map[string]string{
		imports.PeerKey: p.From.User, imports.PeerServiceKey: s.Origin.Name + "." + s.Origin.Namespace, imports.NamespaceKey: s.Import.Namespace,
	}
	subject := s.Origin.Name
	var field string
	if s.Selector != "" {
		selection := Selection{s.Origin.Namespace, selector, s.SelectedPorts}
		if _, err := p.From.parseSelection(selection); err != nil {
			return errors.New(strings.NewReplacer("--ports:", "--port:", "--service-namespace:", "the namespace:").Replace(err.Error()))
		}
		subject, field, annotations[selectorAnnotation] = s.Origin.Namespace, selection.field(), selector
	} else {
		field = s.describeNamed(data)
	}
	what := strings.Join([]string{p.id, s.Origin.String(), selector, s.Import.String()}, " ")
	base := nameOf("link", subject) + "-" + shortHash(what) + shortHash(what+" ")
	s.GrantName, s.ImportName = base+grantSuffix, base+importSuffix
	if err := p.checkNameFree(s); err != nil {
		return err
	}
	grant := map[string]string{access.AllowsKey: entryText(access.Subject{Name: p.To.User}, field, time.Time{})}
	return cmp.Or(
		p.put(p.From, s.GrantName, configmap.Allows, grant, annotations),
		p.put(p.To, s.ImportName, configmap.Service, data, annotations))
}

// describeNamed completes the data of the import, and returns the field of the grant.
func (s *Share) describeNamed(data map[string]string) string {
	var targets []string
	var ports strings.Builder
	for _, port := range s.Ports {
		targets = append(targets, net.JoinHostPort(s.Target(), strconv.Itoa(int(port.Port))))
		fmt.Fprintf(&ports, "- {name: %q, port: %d}\n", port.Name, port.Port)
	}
	data[imports.NameKey] = s.Import.Name
	if !s.Headless {
		data[imports.PortsKey] = ports.String()
	}
	if s.Host != "" {
		data[imports.PeerHostKey] = s.Host
	}
	return patternsField(access.Dial, targets)
}

func (p *Pair) checkNameFree(s *Share) error {
	const advice = "choose another name with --as or another namespace with --into"
	for _, item := range p.To.catalog().Items {
		switch f := item.FromPeer; {
		case item.Name == s.ImportName:
		case f != nil && f.Service == s.Import && p.To.is[item.Name].Labels[pairLabel] != "":
			return fmt.Errorf("the Service %s already comes from %s of %s (%s, or --undo that link)", s.Import, f.Origin, f.Peer, advice)
		case f != nil && f.Service == s.Import, item.Import != nil && item.Import.Service == s.Import:
			return fmt.Errorf("%s already imports the Service %s (%s)", item.Name, s.Import, advice)
		}
	}
	return nil
}
