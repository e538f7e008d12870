package amend

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/catalog"
	"github.com/postern-dev/postern/internal/config"
)

// RevokeAll takes away every grant of a subject, and a user's keys.
func (d *Draft) RevokeAll(subject access.Subject) {
	if !subject.Group {
		d.removeKeys(subject.Name, "")
	}
	d.removeGrants(subject, func(access.Action, string) bool { return true })
	if subject.Group {
		return
	}
	c := d.catalog()
	if login := c.Ask(catalog.Question{User: subject.Name, Action: access.LogIn, At: d.now}); login.Allowed {
		d.note("%s can still log in, through %s (postern lock %[1]s stops that)", subject, login.ConfigMap)
		d.noteRemaining(subject, func(access.Action, access.Pattern) bool { return true })
	}
}

// RevokeTarget takes away the grants that lie wholly within a pattern.
func (d *Draft) RevokeTarget(subject access.Subject, target string) error {
	targets := map[access.Action]access.Pattern{}
	var err error
	for _, action := range []access.Action{access.Listen, access.Dial} {
		var pattern access.Pattern
		if pattern, err = access.ParsePattern(target, action); err == nil {
			targets[action] = pattern
		}
	}
	if len(targets) == 0 {
		return err
	}
	d.removeGrants(subject, func(action access.Action, text string) bool {
		within, applies := targets[action]
		granted, err := access.ParsePattern(text, action)
		return applies && err == nil && within.Covers(granted, action)
	})
	d.noteRemaining(subject, func(action access.Action, granted access.Pattern) bool {
		within, applies := targets[action]
		return applies && within.Overlaps(granted, action)
	})
	if q := (catalog.Question{User: subject.Name, At: d.now}); !subject.Group && q.SetTarget(target, false) == nil {
		if answer := d.catalog().Ask(q); !answer.Allowed && answer.Depends != nil {
			d.note("whether %s can still dial %s depends on %s", subject, target, answer.Depends[0])
		}
	}
	return nil
}

func (d *Draft) noteRemaining(subject access.Subject, matters func(access.Action, access.Pattern) bool) {
	for _, entry := range d.catalog().EntriesFor(subject) {
		for _, action := range []access.Action{access.Dial, access.Listen} {
			for _, pattern := range entry.Grants(action) {
				if matters(action, pattern) && (entry.Expires.IsZero() || d.now.Before(entry.Expires)) {
					d.note("%s can still %s %s, which %s grants to %s", subject, action, pattern.Text, entry.ConfigMap, entry.Subject)
				}
			}
		}
	}
}

// LeaveGroup takes a group's grants from a user. Its restrictions go on binding them.
func (d *Draft) LeaveGroup(user, group string) {
	for _, key := range d.catalog().KeysOf(user) {
		if !slices.Contains(key.Groups, group) {
			continue
		} else if key.User != user {
			d.note("a certificate from the CA in %s still puts %s in group:%s", key.ConfigMap, user, group)
			continue
		}
		if d.restricts(group) { // written first, so that there is no gap
			data := map[string]string{access.UserKey: user, access.GroupsKey: group}
			name := d.claim(nameOf(user, "bound-by", group), func(cm *corev1.ConfigMap) bool { return maps.Equal(cm.Data, data) })
			d.put(name, config.Authorized, data)
			d.note("the restrictions of group:%s still bind %s, through %s", group, user, name)
		}
		data := d.edit(key.ConfigMap)
		setGroups(data, slices.DeleteFunc(slices.Clone(key.Groups), func(other string) bool { return other == group }))
		d.put(key.ConfigMap, config.Authorized, data)
	}
}

func (d *Draft) restricts(group string) bool {
	return slices.ContainsFunc(d.catalog().EntriesOf(access.Subject{Name: group, Group: true}), (*access.Entry).Restricts)
}

// removeKeys spares one ConfigMap. What restricts stays: revoked keys, and membership
// of a group that has a deny.
func (d *Draft) removeKeys(user, except string) {
	before := d.catalog()
	restricts := func(m access.Member) bool {
		return slices.ContainsFunc(before.EntriesOf(access.Subject{Name: m.Group, Group: true}), (*access.Entry).Restricts)
	}
	for _, item := range before.Items {
		if item.Authorized == nil || item.Name == except {
			continue
		}
		data := d.edit(item.Name)
		if strings.Trim(data[access.UserKey], "\ufeff \t\r\n\"'") != user {
			d.noteIfDormant(item, user)
			continue
		}
		keeps := len(item.Authorized.Revoked)+len(item.Authorized.Locked) > 0 || slices.ContainsFunc(item.Authorized.Members, restricts)
		switch {
		case !keeps:
			d.set(item.Name, nil)
		case data[access.AuthorizedKeysKey] == "":
		case config.Invalid(item.Problems) && len(item.Authorized.Keys) == 0: // its restrictions may be among its keys
			d.noteIfDormant(item, user)
		default:
			delete(data, access.AuthorizedKeysKey)
			d.put(item.Name, config.Authorized, data)
			d.note("%s is kept, with no keys, for its restrictions", item.Name)
		}
	}
}

// noteIfDormant tells of an invalid ConfigMap that could grant once it is mended.
func (d *Draft) noteIfDormant(item catalog.Item, name string) {
	cm := d.is[item.Name]
	if cm == nil || !config.Invalid(item.Problems) {
		return
	}
	named := regexp.MustCompile(`(^|[^\w.@-])` + regexp.QuoteMeta(name) + `($|[^\w.@-])`)
	if slices.ContainsFunc(slices.Collect(maps.Values(cm.Data)), named.MatchString) {
		d.note("%s is invalid and names %s: mending it may let them back in", item.Name, name)
	}
}

func (d *Draft) removeGrants(subject access.Subject, drop func(action access.Action, pattern string) bool) {
	for _, item := range d.catalog().Items {
		if item.Kind == config.Unknown {
			d.noteIfDormant(item, subject.Name)
		}
		if item.Kind != config.Allows {
			continue
		}
		data := d.edit(item.Name)
		text, changed := withoutGrants(data[access.AllowsKey], subject, drop)
		if data[access.AllowsKey] = text; text == "" {
			delete(data, access.AllowsKey)
		}
		switch {
		case !changed:
		case !d.onlyNarrows(item, data, subject):
			d.Undone = append(d.Undone, fmt.Sprintf("%s cannot be edited without changing what else it says: edit it by hand", item.Name))
		case len(data)+len(d.is[item.Name].BinaryData) == 0:
			d.set(item.Name, nil)
		default:
			d.put(item.Name, config.Allows, data)
		}
		d.noteIfDormant(item, subject.Name)
	}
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
				all[statement{entry.Subject, action, fmt.Sprint(pattern.Text, entry.NotBefore, entry.Expires)}] = true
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
