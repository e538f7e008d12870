package edit

import (
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/service"
)

// This file notes what still gives access after a revocation.

// unexpiredEntries returns the entries that grant to a subject now, or will.
func (d *Draft) unexpiredEntries(subject access.Subject) []*access.Entry {
	return slices.DeleteFunc(d.catalog().EntriesFor(subject), func(entry *access.Entry) bool {
		return catalog.PeriodOf(entry, d.now) == catalog.Expired
	})
}

func (d *Draft) noteRemaining(subject access.Subject, matters func(access.Action, access.Pattern) bool) {
	for _, entry := range d.unexpiredEntries(subject) {
		for _, action := range []access.Action{access.Dial, access.Listen} {
			for _, pattern := range entry.Grants(action) {
				if matters(action, pattern) {
					d.note("%s %s %s %s, which %s grants to %s", subject, canStill(entry), action, pattern.Text, entry.ConfigMap, entry.Subject)
				}
			}
		}
	}
}

func (d *Draft) noteRemainingSelectors(subject access.Subject, matters func(Selection) bool) {
	for _, entry := range d.unexpiredEntries(subject) {
		for _, selector := range entry.Services {
			if matters(selectionOf(selector)) {
				d.note("%s %s dial the Services %s, which %s grants to %s", subject, canStill(entry), selector, entry.ConfigMap, entry.Subject)
			}
		}
	}
}

// noteOpenServices notes the grants that open a revoked Service in another way than the one that was revoked, such as by its labels or
// its ClusterIP. It gives one example for each grant.
func (d *Draft) noteOpenServices(subject access.Subject, what revoked) {
	c := d.catalog()
	names, services := d.settings.Services.Names(), c.Table.Services()
	noteFirst := func(entry *access.Entry, grant string, opens func(*service.Service, uint16) bool) {
		for _, svc := range services {
			for _, port := range c.Table.ClientPorts(svc) {
				if !opens(svc, port.Number) || !what.coversPort(svc, port.Number) {
					continue
				}
				target := address.Address{Host: names.Usual(names.Ref(svc.Name, "")), Port: port.Number}
				if subject.Group || !d.isDenied(subject, target) {
					d.note("%s %s dial %s through %s, which %s grants to %s", subject, canStill(entry), target, grant, entry.ConfigMap, entry.Subject)
					return
				}
			}
		}
	}
	for _, entry := range d.unexpiredEntries(subject) {
		for _, p := range entry.Dial {
			if !what.overlapsPattern(access.Dial, p) {
				noteFirst(entry, p.Text, func(svc *service.Service, port uint16) bool { return c.Table.CoversService(p, svc.Name, port) })
			}
		}
		for _, g := range entry.Services {
			if !what.overlapsSelection(selectionOf(g)) {
				noteFirst(entry, g.String(), func(svc *service.Service, port uint16) bool { return c.Table.Opens(g, svc, port) })
			}
		}
	}
}

// isDenied reports whether a user is refused for another reason than a condition, which may hold at another time.
func (d *Draft) isDenied(user access.Subject, target address.Address) bool {
	q := catalog.Question{User: user.Name, Action: access.Dial, Target: target, At: d.now}
	answer := d.catalog().AskAnySpelling(q)
	if answer.Allowed || answer.Depends != nil || answer.Subject != "" {
		return false
	}
	return d.catalog().WithOffer(q, (*catalog.Catalog).AskAnySpelling).MayAsk == nil
}

// noteUncertain notes if access to a revoked target depends on something that the command cannot see.
func (d *Draft) noteUncertain(subject access.Subject, target string) {
	c := d.catalog()
	if q := (catalog.Question{User: subject.Name, At: d.now}); !subject.Group && q.SetTarget(target, false) == nil {
		switch answer := c.AskAnySpelling(q); {
		case !answer.Allowed && answer.Depends != nil:
			d.note("whether %s can still dial %s depends on %s", subject, target, answer.Depends[0])
		case answer.Allowed && !d.hasNoted(answer.Pattern):
			d.note("%s can still dial %s through %s, which %s grants to %s", subject, target, answer.Pattern, answer.ConfigMap, answer.Subject)
		}
		return
	}
	pattern, err := access.ParsePattern(target, access.Dial)
	if err != nil || !pattern.SharesPort(anyTarget) {
		return
	}
	hidden := func(namespace string) bool {
		return c.HidesServices(namespace) && (pattern.HostName() == "" || c.MayNameServiceIn(pattern, isNamespace(namespace)))
	}
	d.noteUnlisted(subject, target, hidden, func(granted access.Pattern) bool {
		return granted.SharesPort(pattern) && (granted.IsAddress() && c.MayNameServiceIn(pattern, c.HidesServices) ||
			pattern.IsAddress() && c.MayNameServiceIn(granted, c.HidesServices))
	})
}

// noteUncertainSelector is noteUncertain for a revoked selector.
func (d *Draft) noteUncertainSelector(subject access.Subject, selector *access.ServiceGrant) {
	c, selected := d.catalog(), isNamespace(selector.Namespace)
	if c.HidesServices(selector.Namespace) {
		d.noteUnlisted(subject, "the Services "+selector.String(), selected, func(granted access.Pattern) bool {
			return granted.HostName() == "" && granted.SharesPort(anyTarget) || c.MayNameServiceIn(granted, selected)
		})
	}
}

// noteUnlisted notes the grants that may open what was revoked, depending on Services that could not be listed.
func (d *Draft) noteUnlisted(subject access.Subject, what string, hidden func(namespace string) bool, mayOpen func(access.Pattern) bool) {
	const format = "whether %s can still dial %s depends on Services that could not be listed: %s grants %s to %s"
	for _, entry := range d.unexpiredEntries(subject) {
		for _, pattern := range entry.Dial {
			if mayOpen(pattern) {
				d.note(format, subject, what, entry.ConfigMap, pattern.Text, entry.Subject)
			}
		}
		for _, selector := range entry.Services {
			if hidden(selector.Namespace) {
				d.note(format, subject, what, entry.ConfigMap, selector, entry.Subject)
			}
		}
	}
}

// hasNoted reports whether a note already names a grant.
func (d *Draft) hasNoted(grant string) bool {
	return slices.ContainsFunc(d.Notes, func(note string) bool { return strings.Contains(note, " "+grant+", which ") })
}

func isNamespace(wanted string) func(string) bool {
	return func(namespace string) bool { return namespace == wanted }
}

// anyTarget shares a port with every pattern but that of a socket.
var anyTarget, _ = access.ParsePattern("*:*", access.Dial)
