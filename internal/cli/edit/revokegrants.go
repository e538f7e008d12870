package edit

import (
	"fmt"
	"slices"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func (d *Draft) removeGrants(subject access.Subject, drop removal) {
	for _, item := range d.catalog().Items {
		if item.Kind == configmap.Unknown {
			d.noteIfInvalid(item, subject.Name)
		}
		if item.Kind != configmap.Allows {
			continue
		}
		data := d.dataOf(item.Name)
		text := withoutGrants(data[access.AllowsKey], subject, drop)
		changed := text != data[access.AllowsKey]
		data[access.AllowsKey] = text
		if text == "" {
			delete(data, access.AllowsKey)
		}
		switch {
		case !changed && !grantsAny(item.Entries, subject, drop):
		case !changed || !d.onlyNarrows(item, data, subject):
			d.skip("%s cannot be edited without changing what else it says: edit it by hand", item.Name)
		case len(data)+len(d.is[item.Name].BinaryData) == 0:
			d.set(item.Name, nil)
		default:
			d.put(item.Name, configmap.Allows, data)
		}
		d.noteIfInvalid(item, subject.Name)
	}
}

// grantsAny uses the result of the gateway's parser, which may find a grant that the editor missed.
func grantsAny(entries []*access.Entry, subject access.Subject, wanted removal) bool {
	for _, entry := range entries {
		if entry.Subject != subject {
			continue
		}
		for _, action := range []access.Action{access.Dial, access.Listen} {
			if slices.ContainsFunc(entry.Grants(action), func(p access.Pattern) bool { return wanted.pattern(action, p.Text) }) {
				return true
			}
		}
		if slices.ContainsFunc(entry.Services, func(g *access.ServiceGrant) bool { return wanted.selection(selectionOf(g)) }) {
			return true
		}
	}
	return false
}

// onlyNarrows checks with the gateway's parser that an edit removes grants of the subject and changes nothing else.
func (d *Draft) onlyNarrows(was catalog.Item, data map[string]string, subject access.Subject) bool {
	edited := d.is[was.Name].DeepCopy()
	edited.Data = data
	before, after := statements(was.Entries), statements(d.parseAllows(edited).Entries)
	for s := range after {
		if !before[s] {
			return false
		}
	}
	for s := range before {
		if !after[s] && (s.subject != subject || s.action == "") {
			return false
		}
	}
	return true
}

// A statement is one grant or, with no action, one restriction.
type statement struct {
	subject access.Subject
	action  access.Action
	pattern string
	terms   string // the period, the condition and the approval of a grant
}

func statements(entries []*access.Entry) map[statement]bool {
	all := map[statement]bool{}
	for _, entry := range entries {
		terms := fmt.Sprint(entry.NotBefore, entry.Expires, entry.Condition(), entry.Approval)
		for _, action := range []access.Action{access.Dial, access.Listen} {
			for _, pattern := range entry.Grants(action) {
				all[statement{entry.Subject, action, pattern.Text, terms}] = true
			}
		}
		for _, selector := range entry.Services {
			all[statement{entry.Subject, access.Dial, selector.String(), terms}] = true
		}
		for _, pattern := range entry.Deny {
			all[statement{subject: entry.Subject, pattern: pattern.Text}] = true
		}
		if entry.Locked {
			all[statement{subject: entry.Subject}] = true
		}
	}
	return all
}
