package edit

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func (d *Draft) removeGrants(subject access.Subject, drop func(action access.Action, pattern string) bool) {
	for _, item := range d.catalog().Items {
		if item.Kind == configmap.Unknown {
			d.noteIfDormant(item, subject.Name)
		}
		if item.Kind != configmap.Allows {
			continue
		}
		data := d.edit(item.Name)
		text := withoutGrants(data[access.AllowsKey], subject, drop)
		changed := text != data[access.AllowsKey]
		if data[access.AllowsKey] = text; text == "" {
			delete(data, access.AllowsKey)
		}
		switch {
		case !changed && !grantsAny(item.Entries, subject, drop):
		case !changed || !d.onlyNarrows(item, data, subject):
			d.leaveUndone("%s cannot be edited without changing what else it says: edit it by hand", item.Name)
		case len(data)+len(d.is[item.Name].BinaryData) == 0:
			d.set(item.Name, nil)
		default:
			d.put(item.Name, configmap.Allows, data)
		}
		d.noteIfDormant(item, subject.Name)
	}
}

// grantsAny asks the gateway's parser, which may see a grant where the editor saw none.
func grantsAny(entries []*access.Entry, subject access.Subject, wanted func(access.Action, string) bool) bool {
	for _, entry := range entries {
		for _, action := range []access.Action{access.Dial, access.Listen} {
			if entry.Subject == subject && slices.ContainsFunc(entry.Grants(action), func(p access.Pattern) bool { return wanted(action, p.Text) }) {
				return true
			}
		}
	}
	return false
}

// onlyNarrows has the gateway's parser confirm that an edit takes grants from the
// subject, and does nothing else.
func (d *Draft) onlyNarrows(was catalog.Item, data map[string]string, subject access.Subject) bool {
	edited := d.is[was.Name].DeepCopy()
	edited.Data = data
	now := catalog.FromConfigMaps([]*corev1.ConfigMap{edited}, d.settings).Item(was.Name)
	before, after := statements(was.Entries), statements(now.Entries)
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
	text    string
}

func statements(entries []*access.Entry) map[statement]bool {
	all := map[statement]bool{}
	for _, entry := range entries {
		for _, action := range []access.Action{access.Dial, access.Listen} {
			for _, pattern := range entry.Grants(action) {
				all[statement{entry.Subject, action, fmt.Sprint(pattern.Text, entry.NotBefore, entry.Expires, entry.Condition())}] = true
			}
		}
		for _, pattern := range entry.Deny {
			all[statement{entry.Subject, "", pattern.Text}] = true
		}
		if entry.Locked {
			all[statement{subject: entry.Subject}] = true
		}
	}
	return all
}
