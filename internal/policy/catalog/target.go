package catalog

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/policy/spelling"
)

// This file reads the targets that only the commands take, such as svc/web:http, and compares targets with the Services that were seen.

// serviceTarget matches svc/NAME and a host name, each with or without a port.
var serviceTarget = regexp.MustCompile(`^(svc/|services?/)?([a-z0-9][a-z0-9.-]*)(?::([a-z0-9*-]+))?$`)

// MayNameService reports whether ExpandTarget could rewrite a text.
func MayNameService(text string) bool { return serviceTarget.MatchString(strings.ToLower(text)) }

// A typedTarget is a target that may name a Service.
type typedTarget struct {
	ref service.Ref
	// host is the one to write in a grant. port is as it was typed, and may be empty.
	host, port string
}

// namesOf completes every usual spelling, so that a person's words are understood even where the gateway would not complete them.
func namesOf(settings configmap.Settings) service.Names {
	return PodScope(cmp.Or(settings.Services.Own, settings.Namespace), settings.Services.Domain, nil).Names()
}

// parseTarget returns a zero ref if the text cannot name a Service.
func parseTarget(text string, settings configmap.Settings) (typedTarget, error) {
	match := serviceTarget.FindStringSubmatch(strings.ToLower(text))
	if match == nil {
		return typedTarget{}, nil
	}
	names, target := namesOf(settings), typedTarget{host: match[2], port: match[3]}
	if match[1] == "" {
		host, err := address.TCP(target.host, 0)
		if _, isIP := host.IP(); err == nil && !isIP {
			target.ref = names.Parse(host.Host, host.Absolute)
		}
		return target, nil
	}
	ref := names.Parse(target.host, false)
	if !ref.IsValid() && !strings.Contains(target.host, ".") {
		return target, fmt.Errorf("%q has no namespace (write svc/%s.NAMESPACE, or give -n)", text, target.host)
	} else if !ref.IsValid() || ref.Pod != "" || ref.Service.Namespace == "" {
		return target, fmt.Errorf("%q names no Service (write svc/NAME or svc/NAME.NAMESPACE)", text)
	}
	target.ref = names.Ref(ref.Service, "")
	if settings.Services.Domain != "" {
		names = settings.Services.Names()
	}
	target.host = names.Usual(target.ref)
	return target, nil
}

// NamespacesIn returns the namespaces of the Services that targets may name.
func NamespacesIn(targets []string, settings configmap.Settings) (namespaces []string) {
	for _, text := range targets {
		target, _ := parseTarget(text, settings) // ExpandTarget reports the error
		if ref := target.ref; ref.IsValid() && (!ref.Short || ref.Pod == "") {
			namespaces = append(namespaces, ref.Service.Namespace)
		}
	}
	return namespaces
}

// A PortDefault says what a Service with no port stands for.
type PortDefault uint8

// The defaults.
const (
	OnlyPort PortDefault = iota
	AllPorts
)

// ExpandTarget rewrites svc/NAME, a port's name and a missing port to the form that ConfigMaps take. It returns other text as it is.
func (c *Catalog) ExpandTarget(text string, noPort PortDefault) (string, error) {
	target, err := parseTarget(text, c.Settings)
	name, numeric := target.ref.Service, target.port != "" && strings.Trim(target.port, "0123456789*-") == ""
	svc := c.seen.LookupService(name)
	switch {
	case err != nil:
		return "", err
	case !target.ref.IsValid() || target.ref.Short && svc == nil || numeric && !strings.Contains(text, "/"):
		return text, nil
	case numeric:
		return target.host + ":" + target.port, nil
	case target.port == "" && noPort == AllPorts:
		return target.host + ":*", nil
	case svc == nil && c.inventory.ServicesListed.Has(name.Namespace):
		return "", fmt.Errorf("%q needs a port number, because there is no Service %s%s", text, name, c.suggestService(name))
	case svc == nil:
		return "", fmt.Errorf("%q needs a port number, because it depends on %s", text, c.unseenService(name))
	}

	ports := c.seen.ClientPorts(svc)
	port, found := service.PortNamed(ports, target.port)
	switch {
	case target.port == "" && len(ports) == 1:
		port = ports[0]
	case target.port == "":
		return "", fmt.Errorf("%q needs a port: the Service %s has %s", text, name, describePorts(ports))
	case !found:
		return "", fmt.Errorf("%q: the Service %s has no TCP port %s (it has %s)", text, name, target.port, describePorts(ports))
	}
	if svc.Headless && !c.inventory.FromManifests && !c.inventory.SlicesListed.Has(name.Namespace) {
		return "", fmt.Errorf("%q needs a port number, because the Service %s is headless and its EndpointSlices could not be listed", text, name)
	}
	return fmt.Sprintf("%s:%d", target.host, port.Number), nil
}

// SetDialTarget is Question.SetTarget for dialling, with the forms of ExpandTarget.
func (c *Catalog) SetDialTarget(q *Question, text string) error {
	expanded, err := c.ExpandTarget(text, OnlyPort)
	if err != nil {
		return err
	}
	return q.SetTarget(expanded, false)
}

func describePorts(ports []service.Port) string {
	var texts []string
	for _, port := range ports {
		if port.Name == "" {
			texts = append(texts, fmt.Sprint(port.Number))
		} else {
			texts = append(texts, fmt.Sprintf("%s=%d", port.Name, port.Number))
		}
	}
	return cmp.Or(strings.Join(texts, ", "), "none")
}

// CheckTarget returns an error if a target is known to name a Service or a port that does not exist.
func (c *Catalog) CheckTarget(text string) error {
	target, _ := parseTarget(text, c.Settings)
	name := target.ref.Service
	completed := c.Table.RefOf(address.Address{Host: target.host}).IsValid()
	if !target.ref.IsValid() || target.ref.Short && !completed {
		return nil
	}
	svc := c.seen.LookupService(name)
	if svc == nil {
		mayBeExternal := target.ref.Short && (target.ref.Pod != "" || !c.isNamespace(name.Namespace))
		if mayBeExternal || c.Table.Imports[name] || !c.inventory.ServicesListed.Has(name.Namespace) {
			return nil
		}
		return fmt.Errorf("there is no Service %s%s", name, c.suggestService(name))
	}

	number, _ := address.Port(target.port) // it is 0 for a range
	ports := c.seen.ClientPorts(svc)
	_, found := service.PortNumbered(ports, number)
	anyPortWorks := svc.Backing == service.ExternalName || svc.Headless && (ports == nil || !c.inventory.SlicesListed.Has(name.Namespace))
	if number == 0 || found || anyPortWorks {
		return nil
	}
	return fmt.Errorf("the Service %s has no TCP port %d (it has %s)", name, number, describePorts(ports))
}

// suggestService prefers a similar name in the same namespace to the same name in another.
func (c *Catalog) suggestService(name service.Name) string {
	var siblings, namespaces []string
	for _, svc := range c.seen.Services() {
		if svc.Name.Namespace == name.Namespace {
			siblings = append(siblings, svc.Name.Name)
		} else if svc.Name.Name == name.Name {
			namespaces = append(namespaces, svc.Name.Namespace)
		}
	}
	if near := spelling.Nearest(name.Name, siblings); near != "" {
		return fmt.Sprintf(" (did you mean %s.%s.svc?)", near, name.Namespace)
	} else if namespaces != nil {
		return fmt.Sprintf(" (did you mean %s.%s.svc?)", name.Name, cmp.Or(spelling.Nearest(name.Namespace, namespaces), namespaces[0]))
	}
	return ""
}

// CompleteTarget returns the ports of the Services that were seen, in the form that the typed text has begun.
func (c *Catalog) CompleteTarget(typed string) (targets []string) {
	for _, svc := range c.seen.Services() {
		qualified := svc.Name.Name + "." + svc.Name.Namespace
		target, _ := parseTarget("svc/"+qualified, c.Settings)
		hosts := []string{target.host, qualified, "svc/" + qualified}
		if svc.Name.Namespace == c.Settings.Namespace {
			hosts = []string{target.host, qualified, svc.Name.Name, "svc/" + svc.Name.Name, "svc/" + qualified}
		}
		for _, port := range c.seen.ClientPorts(svc) {
			var forms []string
			for _, host := range hosts {
				forms = append(forms, fmt.Sprintf("%s:%d", host, port.Number), host+":"+cmp.Or(port.Name, fmt.Sprint(port.Number)))
			}
			if i := slices.IndexFunc(forms, func(form string) bool { return strings.HasPrefix(form, typed) }); i >= 0 {
				targets = append(targets, forms[i])
			}
		}
	}
	return targets
}
