package changes

// This file turns the parts of a table into the items of the log.

import (
	"iter"
	"strings"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/issuer"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/printable"
)

// itemsOf makes a sequence of a function that cannot stop early.
func itemsOf(each func(add func(format.Item))) iter.Seq[format.Item] {
	return func(yield func(format.Item) bool) {
		wanted := true
		each(func(item format.Item) { wanted = wanted && yield(item) })
	}
}

// authorizedItems accepts nil.
func authorizedItems(a *access.Authorized) iter.Seq[format.Item] {
	return itemsOf(func(add func(format.Item)) {
		if a == nil {
			return
		}
		for _, key := range a.Keys {
			item := format.Item{
				Kind: format.Key, ConfigMap: a.ConfigMap, User: key.User, Key: key.Fingerprint, Groups: key.Groups,
				Options: printable.String(key.Options()), Expires: key.Expires.UTC(),
			}
			if key.Authority {
				item.Kind = format.CA
			}
			add(item)
		}
		for _, m := range a.Members {
			add(format.Item{Kind: format.Member, ConfigMap: a.ConfigMap, User: printable.String(m.Who.User), Key: m.Who.Key, Group: m.Group})
		}
		for _, fingerprint := range a.Revoked {
			add(format.Item{Kind: format.Revoked, ConfigMap: a.ConfigMap, Key: fingerprint})
		}
		for _, p := range a.Locked {
			add(format.Item{Kind: format.Lock, ConfigMap: a.ConfigMap, User: printable.String(p.User), Group: p.Group, Key: p.Key, Unreadable: true})
		}
	})
}

func (s side) entryItems(entries []*access.Entry) iter.Seq[format.Item] {
	return itemsOf(func(add func(format.Item)) {
		for _, entry := range entries {
			for _, action := range []access.Action{access.Dial, access.Listen} {
				item := grantItem(entry, action)
				for _, pattern := range entry.Grants(action) {
					item.Target = printable.String(pattern.Text)
					add(item)
				}
			}
			for _, grant := range entry.Services {
				item := grantItem(entry, access.Dial)
				item.Selector = grant.String()
				add(item)
				for _, svc := range s.servicesByNamespace()[grant.Namespace] {
					if selected, isSelected := s.selectedItem(entry, grant, svc); isSelected {
						add(selected)
					}
				}
			}
			for _, pattern := range entry.Deny {
				item := entryItem(format.Deny, entry)
				item.Target = printable.String(pattern.Text)
				add(item)
			}
			if entry.Locked || entry.Unreadable {
				item := entryItem(format.Lock, entry)
				item.Unreadable = entry.Unreadable
				add(item)
			}
		}
	})
}

func entryItem(kind format.Kind, entry *access.Entry) format.Item {
	item := format.Item{Kind: kind, ConfigMap: entry.ConfigMap, User: printable.String(entry.Subject.Name)}
	if entry.Subject.Group {
		item.User, item.Group = "", item.User
	}
	return item
}

// grantItem returns a grant that lacks its target.
func grantItem(entry *access.Entry, action access.Action) format.Item {
	item := entryItem(format.Grant, entry)
	item.Action, item.NotBefore, item.Expires = string(action), entry.NotBefore.UTC(), entry.Expires.UTC()
	item.When = expressionText(entry.Condition())
	if terms := entry.Approval; terms != nil {
		item.Needs = &format.Needs{By: terms.Approvers(), Count: terms.Count, MaxSeconds: terms.Max.Seconds()}
	}
	return item
}

// selectedItem accepts a nil Service.
func (s side) selectedItem(entry *access.Entry, grant *access.ServiceGrant, svc *service.Service) (format.Item, bool) {
	ports := s.SelectedPorts(grant, svc)
	if ports == nil {
		return format.Item{}, false
	}
	item := grantItem(entry, access.Dial)
	item.Kind, item.Selector, item.Service, item.Ports = format.Selected, grant.String(), svc.Name.String(), ports
	return item, true
}

// issuerItems accepts nil.
func issuerItems(i *issuer.Issuer) iter.Seq[format.Item] {
	return itemsOf(func(add func(format.Item)) {
		if i != nil && !i.Invalid {
			add(format.Item{Kind: format.Issuer, ConfigMap: i.Name, URL: printable.String(i.URL), When: expressionText(i.RequireText)})
		}
	})
}

func expressionText(text string) string { return printable.String(strings.TrimSpace(text)) }
