package history

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

// A Target is what a question is about. The zero Target stands for all.
type Target struct {
	action  access.Action
	address address.Address
}

var serviceForm = regexp.MustCompile(`(?i)^(?:svc|services?)/([a-z0-9-]+)(\.[a-z0-9-]+)?(?:\.svc)?(:.*)?$`)

// ParseTarget reads an address to dial or to listen on, or svc/NAME.NAMESPACE:PORT.
func ParseTarget(text string, listen bool) (Target, error) {
	if listen {
		on, err := address.ParseListen(text)
		return Target{access.Listen, on}, err
	}
	if form := serviceForm.FindStringSubmatch(text); form != nil && form[2] != "" {
		text = form[1] + form[2] + ".svc" + form[3]
	} else if form != nil {
		text = form[1] + form[3]
	}
	to, err := address.Parse(text)
	if err == nil && to.Host == "" && to.Path == "" {
		err = fmt.Errorf("%q has no host to dial (for an address to listen on, add --listen)", text)
	}
	return Target{access.Dial, to}, err
}

// IsSet reports whether t is not the zero Target.
func (t Target) IsSet() bool { return t.action != "" }

func (t Target) String() string { return t.address.String() }

func (t Target) ref(names service.Names) service.Ref {
	if _, isIP := t.address.IP(); isIP || t.action != access.Dial || t.address.Host == "" {
		return service.Ref{}
	}
	return names.Parse(t.address.Host, t.address.Absolute)
}

// gaps says what cannot be compared with the target.
func (t Target) gaps() []Gap {
	if ip, isIP := t.address.IP(); !isIP || t.action != access.Dial || ip.IsLoopback() {
		return nil
	}
	return []Gap{{Kind: Ambiguous, Message: fmt.Sprintf(
		"the log does not say which names led to %s, so grants and denials of names are left out (ask for the name too)", t.address.Host)}}
}

func actionOf(item *format.Item) access.Action {
	return cmp.Or(access.Action(item.Action), access.Dial)
}

func patternOf(item *format.Item) (access.Pattern, error) {
	if item.Kind == format.Deny {
		return access.ParseDenial(item.Target)
	}
	return access.ParsePattern(item.Target, actionOf(item))
}

func namesTargets(item *format.Item) bool { return item.Target != "" || item.Selector != "" }

// mayConcern reports whether an Item could bear on the target. It needs no baseline, which may not have been read yet.
func (t Target) mayConcern(item *format.Item) bool {
	switch {
	case !t.IsSet() || !namesTargets(item):
		return true
	case item.Kind != format.Deny && actionOf(item) != t.action:
		return false
	case item.Kind == format.Selected:
		return slices.Contains(item.Ports, t.address.Port)
	case item.Selector != "":
		return true
	}
	pattern, err := patternOf(item)
	return err != nil || pattern.MayConcern(t.address)
}

// coveredBy reports whether an Item may grant or deny the target. doubt says what that depends on, if anything.
func (t Target) coveredBy(item *format.Item, names service.Names) (covered bool, doubt string) {
	ref := t.ref(names)
	coverage := access.NotCovered
	switch {
	case !t.mayConcern(item):
	case item.Kind == format.Selected && item.Service == ref.Service.String() && ref.Pod != "":
		coverage = access.CoveredIfHeadless
	case item.Kind == format.Selected && item.Service == ref.Service.String():
		coverage = access.Covered
	case item.Selector == "":
		pattern, err := patternOf(item)
		if err != nil {
			return true, fmt.Sprintf("the pattern %q, which this release cannot read", item.Target)
		}
		if item.Kind == format.Deny {
			coverage = pattern.AsDenial(t.action, t.address, names)
		} else {
			coverage = pattern.AsGrant(t.action, t.address, names)
		}
	}
	switch coverage {
	case access.CoveredIfResolved:
		doubt = fmt.Sprintf("whether %s resolved into %s", t.address.Host, item.Target)
	case access.CoveredIfService:
		doubt = fmt.Sprintf("whether %s was the Service %s", t.address.Host, ref.Service)
	case access.CoveredIfHeadless:
		doubt = fmt.Sprintf("whether the Service %s was headless", ref.Service)
	}
	return coverage != access.NotCovered, doubt
}

// concerns is coveredBy for any of the gateways' names. Everything concerns the zero Target.
func (t Target) concerns(item *format.Item, all []service.Names) bool {
	return !t.IsSet() || slices.ContainsFunc(all, func(names service.Names) bool {
		covered, _ := t.coveredBy(item, names)
		return covered
	})
}

// subjectOf returns the user or the group:NAME of an Item.
func subjectOf(item *format.Item) string {
	if item.Group != "" {
		return groupSubject(item.Group)
	}
	return item.User
}

func groupSubject(group string) string { return access.Subject{Name: group, Group: true}.String() }
