package edit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
)

// A Selection is an item of an entry's services. The zero Selection stands for none.
type Selection struct {
	// Namespace defaults to the gateway's.
	Namespace, Selector string
	Ports               []string // nil for all
}

func selectionOf(g *access.ServiceGrant) Selection {
	return Selection{g.Namespace, g.Selector, g.Ports}
}

func (s Selection) check() error {
	if s.Selector == "" && (s.Namespace != "" || s.Ports != nil) {
		return errors.New("--service-namespace and --ports need --selector (for one Service, write svc/NAME.NAMESPACE:PORT)")
	}
	return nil
}

// field returns the Selection as the field of an entry.
func (s Selection) field() string {
	quoted := func(word string) string { return strings.TrimSuffix(strings.TrimPrefix(flowList(word), "["), "]") }
	ports := ""
	if s.Ports != nil {
		ports = ", ports: " + flowList(s.Ports...)
	}
	return fmt.Sprintf("%s: [{namespace: %s, selector: %s%s}]", access.ServicesField, quoted(s.Namespace), quoted(s.Selector), ports)
}

// sameServices reports whether two Selections differ at most in their ports, and in the order and the spaces of their selectors.
func (s Selection) sameServices(other Selection) bool {
	return strings.EqualFold(s.Namespace, other.Namespace) && canonicalSelector(s.Selector) == canonicalSelector(other.Selector)
}

// covers reports whether s has the Services of other, and each of its ports as it is written there.
func (s Selection) covers(other Selection) bool {
	missing := func(port string) bool { return !slices.Contains(s.Ports, strings.ToLower(port)) }
	return s.sameServices(other) && (s.Ports == nil || other.Ports != nil && !slices.ContainsFunc(other.Ports, missing))
}

// parseSelection reads a Selection with the gateway's parser.
func (d *Draft) parseSelection(s Selection) (*access.ServiceGrant, error) {
	s.Namespace = cmp.Or(s.Namespace, d.settings.Namespace)
	if s.Namespace == "" {
		return nil, errors.New("--selector needs --service-namespace or -n")
	}
	item := d.parseAllows(&corev1.ConfigMap{Data: map[string]string{access.AllowsKey: "user:\n  " + s.field()}})
	if i := slices.IndexFunc(item.Problems, func(p configmap.Problem) bool { return !p.Warning }); i >= 0 {
		flag := "--selector"
		if problem := item.Problems[i]; strings.HasSuffix(problem.Path, ".namespace") {
			flag = "--service-namespace"
		} else if strings.HasSuffix(problem.Path, ".ports") {
			flag = "--ports"
		}
		return nil, fmt.Errorf("%s: %s", flag, item.Problems[i].Cause)
	}
	return item.Entries[0].Services[0], nil
}

func (d *Draft) grantSelection(g Grant) error {
	selector, err := d.parseSelection(g.Selection)
	if err != nil {
		return err
	}
	s := selectionOf(selector)
	words := []string{g.Subject.String(), access.ServicesField, s.Namespace, strings.Join(append([]string{s.Selector}, s.Ports...), " ")}
	if err := d.grantField(g, words, s.field()); err != nil {
		return err
	}
	if old := d.Inventory.FirstRelease; old != nil {
		d.note("the selector grants nothing on the replicas of the first release, which take its ConfigMap as invalid: %s",
			strings.Join(old, ", "))
	}
	if d.settings.Services.Domain != "" {
		d.noteIfOpensNothing(selector)
	}
	return nil
}

func (d *Draft) noteIfOpensNothing(selector *access.ServiceGrant) {
	c, namespace := d.catalog(), selector.Namespace
	picked := slices.DeleteFunc(c.Table.Services(), func(svc *service.Service) bool { return !selector.Picks(svc) })
	opened := func(svc *service.Service) bool {
		return slices.ContainsFunc(c.Table.ClientPorts(svc), func(port service.Port) bool { return c.Table.Opens(selector, svc, port.Number) })
	}
	switch {
	case !d.settings.Services.Follows(namespace):
		d.note("the selector grants nothing until the gateway follows the Services of %s (see --service-namespaces of postern run)", namespace)
	case !c.Table.Reads(namespace):
		d.note("the selector grants nothing while the gateway cannot read the Services of %s (see postern status)", namespace)
	case c.HidesServices(namespace):
		d.note("cannot tell what the selector picks, because the Services of %s could not be listed", namespace)
	case len(picked) == 0:
		d.note("%q picks no Service in %s yet", selector.Selector, namespace)
	case !slices.ContainsFunc(picked, opened):
		d.note("%q opens nothing in %s yet: each Service that it picks, such as %s, lacks the ports or a pod selector, "+
			"or has hand-made endpoints", selector.Selector, namespace, picked[0].Name.Name)
	}
}

// expandTargets rewrites the targets that name a Service in a form that only the commands take.
func (d *Draft) expandTargets(targets []string, noPort catalog.PortDefault) (expanded []string, err error) {
	for _, target := range targets {
		if target, err = d.catalog().ExpandTarget(target, noPort); err != nil {
			return nil, err
		}
		expanded = append(expanded, target)
	}
	return expanded, nil
}
